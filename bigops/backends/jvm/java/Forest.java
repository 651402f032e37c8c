// A tree ensemble, with one worker's buffers. `forest_tables.py` describes the tables.

import java.util.Arrays;
import org.apache.spark.unsafe.Platform;

/** Tests a node of a small tree for a block of rows at once. Only the Vector API has one. */
public abstract class LeafFinder {
  public final int block;

  protected LeafFinder(int block) { this.block = block; }

  public abstract void find(int[] tests, int from, int end, byte[] columns, byte[] leaves, int to);
}

/** Walks down many paths at once: all trees for one row, or one tree for all rows. */
public class Walker {
  private static final long BYTES = Platform.BYTE_ARRAY_OFFSET, INTS = Platform.INT_ARRAY_OFFSET,
      LONGS = Platform.LONG_ARRAY_OFFSET;

  static final int BLOCK = 128;  // Paths whose slots stay in the nearest cache.

  private final long[] nodes, at = new long[BLOCK];
  private final byte[] fails;
  private final int[] walking = new int[BLOCK];
  final int firstLeaf, step;

  /** If `step` is not 0, all tests are ordered, and fail past that place in `fails`. */
  public Walker(long[] nodes, byte[] fails, int firstLeaf, int step) {
    this.nodes = nodes;
    this.fails = fails;
    this.firstLeaf = firstLeaf;
    this.step = step;
  }

  /** Each path's row of values. Path i starts at `roots[tree + i * trees]`, with the slots from `i * stride`. */
  public void walk(long[] roots, int tree, int trees, int paths, int[] slots, int stride, int[] leaves) {
    for (int first = 0; first < paths; first += BLOCK) {
      int count = Math.min(BLOCK, paths - first);
      for (int i = 0; i < count; i++) at[i] = roots[tree + (walking[i] = first + i) * trees];
      for (int levels = 6; count > 0; levels = 4) {
        for (int level = 0; level < levels; level++) {
          if (step == 0) descendByTable(nodes, fails, step, slots, stride, at, walking, count);
          else descendByOrder(nodes, fails, step, slots, stride, at, walking, count);
        }
        count = dropFinished(at, walking, count, firstLeaf, leaves);
      }
    }
  }

  long fetch(int first, int end) {
    long seen = 0;
    for (int i = first; i < end; i += 8) seen += nodes[i];
    return seen;
  }

  // No turn waits for the one before, and nothing branches on the data.
  //each $By $failed: Table Platform.getByte(fails,BYTES+place), Order step-place>>>63
  private static void descendBy$By(long[] nodes, byte[] fails, long step, int[] slots, long stride, long[] at, int[] walking, int count) {
    for (int i = 0; i < count; i++) {
      long node = at[i];
      long place = (node >>> 16 & 0xFFFFFF) + Platform.getInt(slots, INTS + 4 * (walking[i] * stride + (node & 0xFFFF)));
      at[i] = Platform.getLong(nodes, LONGS + 8 * ((node >>> 40) + ($failed)));
    }
  }
  //end

  private static int dropFinished(long[] at, int[] walking, int count, int firstLeaf, int[] leaves) {
    int left = 0;
    for (int i = 0; i < count; i++) {
      long node = at[i];
      int path = walking[i], leaf = (int) (node >>> 40) - firstLeaf;
      Platform.putInt(leaves, INTS + 4L * path, leaf);
      Platform.putLong(at, LONGS + 8L * left, node);
      Platform.putInt(walking, INTS + 4L * left, path);
      left += leaf >>> 31;
    }
    return left;
  }
}

//each $T $Name $UPPER $bits: float Float FLOAT floatToRawIntBits, double Double DOUBLE doubleToRawLongBits
public class $NameForest {
  private final $NameBins binner;
  private final Walker walker;
  private final long[] roots;
  private final int[] innerBefore, leavesBefore, column, nanBins, bins, leaves, slots;
  private final $T[] values, sums;
  private final int leafWidth, width, combine, stride;
  private final boolean isOneSum;
  public long fetched;  // So that the compiler keeps the reads of `fetch`.

  // For small trees in a batch, or else null.
  private LeafFinder finder;
  private int[] firstColumn, codeStarts, tests, firstTest, firstValue;
  private byte[] codes, columns, exits;
  private $T[] exitValues;

  public $NameForest(Object[] items, int rows) {
    int n = 0;
    //each $field $Kind: roots long, innerBefore int, leavesBefore int, column int, nanBins int, values $T
    $field = ($Kind[]) items[n++];
    //end
    int[] sizes = (int[]) items[n++];
    leafWidth = sizes[0];
    width = sizes[1];
    combine = sizes[2];
    isOneSum = width == 1 && combine == 0;
    stride = 2 * Math.max(nanBins.length, 1);
    int paths = Math.max(rows, roots.length);
    walker = new Walker((long[]) items[n++], (byte[]) items[n++], sizes[3], sizes[4]);
    binner = new $NameBins((Object[]) items[n++], rows);
    if (rows > 1 && n < items.length) finder = (LeafFinder) Data.createIfCompiled("LeafFinderVector", new Object[0]);
    if (finder != null) {
      //each $field $Kind: firstColumn int, codeStarts int, codes byte, tests int, firstTest int, firstValue int, exitValues $T
      $field = ($Kind[]) items[n++];
      //end
      columns = new byte[codeStarts.length * finder.block];
      exits = new byte[4 * finder.block];
    }
    slots = new int[stride * (finder == null ? rows : 1)];
    bins = new int[rows];
    leaves = new int[paths];
    sums = new $T[rows];
  }

  public void score($T[] x, int first, $T[] y, int to) {
    for (int f = 0; f < nanBins.length; f++) putBin(2 * f, binner.find(f, x[first + binner.used[f]]), nanBins[f]);
    walker.walk(roots, 0, 1, roots.length, slots, 0, leaves);
    if (isOneSum) {
      $T sum = 0;
      for (int tree = 0; tree < roots.length; tree++) sum += values[leaves[tree]];
      y[to] = sum;
      return;
    }
    clear(y, to);
    for (int tree = 0; tree < roots.length; tree++) addLeaf(values, leaves[tree], y, to + column[tree]);
  }

  public void scoreAll($T[][] xs, int first, $T[][] ys, int to, int count) {
    if (count == 1) {
      score(xs[0], first, ys[0], to);
      return;
    }
    int block = finder == null ? count : finder.block;
    for (int start = 0; start < count; start += block) {
      int rows = Math.min(block, count - start);
      Arrays.fill(sums, 0, rows, 0);
      for (int i = 0; i < rows; i++) clear(ys[start + i], to);
      if (finder == null) walkTrees(xs, first, ys, to, rows);
      else testTrees(xs, first, ys, to, start, rows);
      if (isOneSum) for (int i = 0; i < rows; i++) ys[start + i][to] = sums[i];
    }
  }

  private void putBin(int slot, int bin, int nan) {
    slots[slot] = bin;
    slots[slot + 1] = bin & bin - nan >> 31;
  }

  // One tree stays in the cache while all the rows walk it.
  private void walkTrees($T[][] xs, int first, $T[][] ys, int to, int rows) {
    for (int f = 0; f < nanBins.length; f++) {
      binner.findAll(f, xs, first, 0, rows, bins);
      putBins(f, rows);
    }
    for (int tree = 0; tree < roots.length; tree++) {
      if (rows > Walker.BLOCK) fetch(tree);
      walker.walk(roots, tree, 0, rows, slots, stride, leaves);
      addLeaves(values, ys, to + column[tree], 0, rows);
    }
  }

  // Read in order, a tree reaches the cache several times as fast as by the walks' own misses.
  private void fetch(int tree) {
    int first = leavesBefore[tree], end = leavesBefore[tree + 1];
    long seen = walker.fetch(2 * innerBefore[tree], 2 * innerBefore[tree + 1]) + walker.fetch(walker.firstLeaf + first, walker.firstLeaf + end);
    for (int i = first * leafWidth; i < end * leafWidth; i += 8) seen += $Name.$bits(values[i]);
    fetched = seen;
  }

  private void putBins(int f, int rows) {
    for (int i = 0, nan = nanBins[f]; i < rows; i++) putBin(i * stride + 2 * f, bins[i], nan);
  }

  private void testTrees($T[][] xs, int first, $T[][] ys, int to, int start, int rows) {
    int block = finder.block, tree = 0;
    for (int f = 0; f < nanBins.length; f++) {
      binner.findAll(f, xs, first, start, rows, bins);
      for (int c = firstColumn[f]; c < firstColumn[f + 1]; c++) encode(codes, codeStarts[c], bins, columns, c * block, rows);
    }
    for (; isOneSum && tree + 4 <= roots.length; tree += 4) {
      for (int k = 0; k < 4; k++) finder.find(tests, firstTest[tree + k], firstTest[tree + k + 1], columns, exits, k * block);
      addFour(exitValues, firstValue, tree, exits, block, sums, rows);
    }
    for (; tree < roots.length; tree++) {
      finder.find(tests, firstTest[tree], firstTest[tree + 1], columns, exits, 0);
      for (int i = 0, value = firstValue[tree]; i < rows; i++) leaves[i] = value + (exits[i] & 255);
      addLeaves(exitValues, ys, to + column[tree], start, rows);
    }
  }

  private static void encode(byte[] codes, int from, int[] bins, byte[] columns, int to, int rows) {
    long table = Platform.BYTE_ARRAY_OFFSET + (long) from;
    for (int i = 0; i < rows; i++) columns[to + i] = Platform.getByte(codes, table + bins[i]);
  }

  // In the trees' order, since another would round differently.
  private static void addFour($T[] values, int[] firstValue, int tree, byte[] exits, int block, $T[] sums, int rows) {
    long size = $Name.BYTES;
    //each $k: 0, 1, 2, 3
    long table$k = Platform.$UPPER_ARRAY_OFFSET + size * firstValue[tree + $k];
    //end
    for (int i = 0; i < rows; i++) {
      $T sum = sums[i];
      //each $k: 0, 1, 2, 3
      sum += Platform.get$Name(values, table$k + size * (exits[$k * block + i] & 255));
      //end
      sums[i] = sum;
    }
  }

  private void addLeaves($T[] values, $T[][] ys, int to, int start, int rows) {
    if (isOneSum) for (int i = 0; i < rows; i++) sums[i] += values[leaves[i]];
    else for (int i = 0; i < rows; i++) addLeaf(values, leaves[i], ys[start + i], to);
  }

  private void clear($T[] y, int to) {
    Arrays.fill(y, to, to + width, combine == 0 ? 0 : combine == 1 ? $Name.POSITIVE_INFINITY : $Name.NEGATIVE_INFINITY);
  }

  private void addLeaf($T[] values, int leaf, $T[] y, int to) {
    if (combine == 0 && leafWidth <= 2) {
      y[to] += values[leaf * leafWidth];
      if (leafWidth == 2) y[to + 1] += values[2 * leaf + 1];
      return;
    }
    for (int k = 0, j = to; k < leafWidth; k++, j++) {
      $T value = values[leaf * leafWidth + k];
      y[j] = combine == 0 ? y[j] + value : combine == 1 ? Math.min(y[j], value) : Math.max(y[j], value);
    }
  }
}
//end
