// The base of a generated class's code, with the buffers of one thread.

import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.types.DataType;

public abstract class Worker {
  long thread;
  protected Object[] data;
  protected DataType[] types;

  // A batch has `count` of at most `rows` rows. The code of a phase works on the `row`-th.
  protected int rows, count, row;
  protected BadRowError[] failures;

  protected abstract void setUp();

  /** The result of a bad row, unless that is an error. */
  public abstract Object fail(BadRowError error);

  protected static InternalRow with(InternalRow row, int field, Object value) {
    row.update(field, value);
    return row;
  }
}

/** One that `phases.py` has cut at its heavy nodes. */
public abstract class BatchWorker extends Worker {
  protected abstract void readFields(InternalRow arguments);
  protected abstract void runMiddle();
  protected abstract Object runLast();

  /** The fields of `arguments`, but for the first, are those of the function. */
  public final void put(int at, InternalRow arguments) {
    failures[row = at] = null;
    try {
      readFields(arguments);
    } catch (BadRowError error) {
      failures[at] = error;
    }
  }

  public final void runBatch(int size) {
    count = size;
    runMiddle();
  }

  /** A row fails only when it is asked for, as it would without batches. */
  public final Object get(int at) {
    try {
      return failures[row = at] == null ? runLast() : fail(failures[at]);
    } catch (BadRowError error) {
      if (failures[at] != null) throw error;
      return fail(error);
    }
  }
}
