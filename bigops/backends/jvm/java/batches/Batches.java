// The rows of a partition, in their order, each with the result that a batch gave for it.

import org.apache.spark.rdd.InputFileBlockHolder$;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.catalyst.expressions.GenericInternalRow;
import org.apache.spark.sql.catalyst.expressions.UnsafeRow;
import org.apache.spark.unsafe.Platform;
import org.apache.spark.unsafe.types.UTF8String;

public class Batching extends scala.runtime.AbstractFunction1 implements java.io.Serializable {
  private final RowFunction function;
  private final int keptFields;

  public Batching(RowFunction function, int keptFields) {
    this.function = function;
    this.keptFields = keptFields;
  }

  public Object apply(Object rows) { return new Batches((scala.collection.Iterator) rows, function, keptFields); }
  public String toString() { return "batches of " + function; }

  // Spark compares plans, to run a shuffle that a query has twice only once.
  public boolean equals(Object other) { return other instanceof Batching && ((Batching) other).function.equals(function); }
  public int hashCode() { return function.hashCode(); }
}

public class Batches extends scala.collection.AbstractIterator {
  private static final long MOST_BYTES = 4 << 20;

  private final scala.collection.Iterator source;
  private final RowFunction function;
  private final int keptFields;
  private final InternalRow[] kept;
  private final GenericInternalRow pair = new GenericInternalRow(2);
  private BatchWorker worker;
  private int next, size;
  private int room = 32;  // It grows, so that a limit reads few rows that it does not need.
  private boolean ended;
  private Exception failure;  // Of the source. It waits until the rows before it are out.
  private InternalRow ahead;  // The first row of another file.
  private FileBlock reading;  // Where the source is, while that is not where this batch is from.

  public Batches(scala.collection.Iterator source, RowFunction function, int keptFields) {
    this.source = source;
    this.function = function;
    this.keptFields = keptFields;
    kept = new InternalRow[function.batchRows];
  }

  public boolean hasNext() {
    if (next == size) fill();
    if (size == 0 && failure != null) Platform.throwException(failure);
    return size > 0;
  }

  public Object next() {
    if (!hasNext()) throw new java.util.NoSuchElementException();
    pair.update(0, kept[next]);
    kept[next] = null;
    pair.update(1, worker.get(next++));
    return pair;
  }

  private void fill() {
    if (reading != null) reading.restore();
    FileBlock own = reading = null;
    long bytes = next = size = 0;
    try {
      while (size < Math.min(room, kept.length) && bytes < MOST_BYTES && !ended) {
        if (ended = ahead == null && !source.hasNext()) break;
        InternalRow row = ahead != null ? ahead : (InternalRow) source.next();
        if (own == null) own = new FileBlock();
        ahead = own.isCurrent() ? null : row;
        if (ahead != null) break;
        if (worker == null) worker = (BatchWorker) function.createWorker(kept.length);
        worker.put(size, row);
        kept[size++] = row.getStruct(0, keptFields).copy();
        if (row instanceof UnsafeRow) bytes += ((UnsafeRow) row).getSizeInBytes();
      }
    } catch (Exception error) {
      failure = error;
      ended = true;
    }
    if (size == 0) return;
    room = Math.min(4 * room, kept.length);
    worker.runBatch(size);
    if (!own.isCurrent()) {
      reading = new FileBlock();
      own.restore();
    }
  }
}

/** What input_file_name() and its kin give. Spark keeps that by thread, and not with the row. */
public class FileBlock {
  private static final InputFileBlockHolder$ HOLDER = InputFileBlockHolder$.MODULE$;
  private final UTF8String path = HOLDER.getInputFilePath();
  private final long start = HOLDER.getStartOffset(), length = HOLDER.getLength();

  public boolean isCurrent() { return HOLDER.getInputFilePath() == path; }

  public void restore() {
    if (start < 0) HOLDER.unset();
    else HOLDER.set(path.toString(), start, length);
  }
}
