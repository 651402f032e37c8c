// A tree ensemble, with one thread's buffers. `forest_tables.py` describes the tables.
// The loops go through Platform, since checking each index would double their time.

import org.apache.spark.unsafe.Platform;

//each $T $Name $Key $K $size $bits $Box: float Float Int int 4 floatToIntBits Integer, double Double Long long 8 doubleToLongBits Long
public class $NameForest {
  private static final long BYTES = Platform.BYTE_ARRAY_OFFSET, INTS = Platform.INT_ARRAY_OFFSET,
      LONGS = Platform.LONG_ARRAY_OFFSET;

  private final int[] used, firstBin, searching, rowOf, firstByte, column, bins, slots, rows, walking;
  private final $K[] cuts, ranks;
  private final long[][] masks;
  private final long[] open, exits, nodes, at;
  private final byte[] fails;
  private final $T[] values;
  private final int leafWidth, width, combine, firstLeaf, steps;

  public $NameForest(Object[] items) {
    used = (int[]) items[0];
    firstBin = (int[]) items[1];
    searching = (int[]) items[2];
    cuts = ($K[]) items[3];
    rowOf = (int[]) items[4];
    masks = (long[][]) java.util.Arrays.copyOf((Object[]) items[5], ((Object[]) items[5]).length, long[][].class);
    firstByte = (int[]) items[6];
    exits = (long[]) items[7];
    nodes = (long[]) items[8];
    fails = (byte[]) items[9];
    values = ($T[]) items[10];
    column = (int[]) items[11];
    int[] sizes = (int[]) items[12];
    leafWidth = sizes[0];
    width = sizes[1];
    combine = sizes[2];
    firstLeaf = sizes[3];
    steps = sizes[4];
    ranks = new $K[used.length];
    bins = new int[used.length];
    slots = new int[2 * used.length];
    rows = new int[used.length + 4];
    open = new long[masks[0].length + 1];
    at = new long[column.length];
    walking = new int[column.length];
  }

  public void score($T[] x, int first, $T[] y, int to) {
    bin(x, first);
    mask();
    if (nodes.length == 0 && width == 1 && combine == 0) {
      y[to] = sumOfExits();
      return;
    }
    fillSlots(x, first);
    leave(open, firstByte, exits, at);
    for (int i = 0; i < steps; i++) stepAll(nodes, slots, fails, at);
    if (steps < 0) for (int count = unfinished(); count > 0; ) count = stepSome(count);
    if (width == 1 && combine == 0) y[to] = sum();
    else gather(y, to);
  }

  private void bin($T[] x, int first) {
    for (int f = 0; f < used.length; f++) {
      $K bits = $Name.$bits(x[first + used[f]] + 0);  // The sum makes -0.0 equal to 0.0.
      ranks[f] = bits ^ ((bits >> -1) & $Box.MAX_VALUE);
      bins[f] = firstBin[f];
    }
    for (int level = searching.length - 1; level >= 0; level--) {
      halve(cuts, ranks, bins, searching[level], 1 << level);
    }
  }

  // No loop here branches on the data, and none of its turns waits for the one before.
  private static void halve($K[] cuts, $K[] ranks, int[] bins, int count, int half) {
    long before = ($size == 4 ? INTS : LONGS) + $sizeL * (half - 1);
    for (int f = 0; f < count; f++) {
      bins[f] += half & below(Platform.get$Key(cuts, before + $sizeL * bins[f]), ranks[f]);
    }
  }

  private static int below(int a, int b) { return (int) (((long) a - b) >> 63); }
  private static int below(long a, long b) { return (int) (((a - b) ^ ((a ^ b) & ((a - b) ^ a))) >> 63); }

  private void mask() {
    java.util.Arrays.fill(open, -1L);
    int count = 0;
    for (int f = 0; f < bins.length; f++) {
      int row = rows[count] = rowOf[bins[f]];
      count += -row >>> 31;  // Row 0 closes nothing.
    }
    for (int i = 0; i < 4; i++) rows[count + i] = 0;
    for (int i = 0; i < count; i += 4) {
      and(open, masks[rows[i]], masks[rows[i + 1]], masks[rows[i + 2]], masks[rows[i + 3]]);
    }
  }

  // HotSpot vectorises this.
  private static void and(long[] open, long[] a, long[] b, long[] c, long[] d) {
    for (int i = 0; i < a.length; i++) open[i] &= a[i] & b[i] & c[i] & d[i];
  }

  private static int exit(long[] open, int firstByte) {
    return 8 * firstByte + Long.numberOfTrailingZeros(Platform.getLong(open, LONGS + firstByte));
  }

  private $T sumOfExits() {
    $T sum = 0;
    for (int first : firstByte) sum += values[exit(open, first)];
    return sum;
  }

  private void fillSlots($T[] x, int first) {
    for (int f = 0; f < used.length; f++) {
      int bin = slots[2 * f] = bins[f] - firstBin[f];
      slots[2 * f + 1] = x[first + used[f]] == x[first + used[f]] ? bin : 0;
    }
  }

  private static void leave(long[] open, int[] firstByte, long[] exits, long[] at) {
    for (int tree = 0; tree < at.length; tree++) {
      at[tree] = Platform.getLong(exits, LONGS + 8L * exit(open, firstByte[tree]));
    }
  }

  private static long next(long[] nodes, int[] slots, byte[] fails, long node) {
    int bin = Platform.getInt(slots, INTS + 4L * (char) node);
    long child = (node >>> 40) + Platform.getByte(fails, BYTES + (node >>> 16 & 0xFFFFFF) + bin);
    return Platform.getLong(nodes, LONGS + 8 * child);
  }

  private static void stepAll(long[] nodes, int[] slots, byte[] fails, long[] at) {
    for (int tree = 0; tree < at.length; tree++) at[tree] = next(nodes, slots, fails, at[tree]);
  }

  private int unfinished() {
    int left = 0;
    for (int tree = 0; tree < at.length; tree++) {
      walking[left] = tree;
      left += leaf(tree) >>> 31;
    }
    return left;
  }

  private int stepSome(int count) {
    long[] nodes = this.nodes, at = this.at;
    int[] slots = this.slots, walking = this.walking;
    byte[] fails = this.fails;
    for (int i = 0; i < count; i++) at[walking[i]] = next(nodes, slots, fails, at[walking[i]]);
    int left = 0;
    for (int i = 0; i < count; i++) left += leaf(walking[left] = walking[i]) >>> 31;
    return left;
  }

  /** The row of values that a tree has reached. It is negative until then. */
  private int leaf(int tree) { return (int) (at[tree] >>> 40) - firstLeaf; }

  private $T sum() {
    $T sum = 0;
    for (int tree = 0; tree < at.length; tree++) sum += values[leaf(tree)];
    return sum;
  }

  private void gather($T[] y, int to) {
    $T start = combine == 0 ? 0 : combine == 1 ? $Name.POSITIVE_INFINITY : $Name.NEGATIVE_INFINITY;
    for (int j = 0; j < width; j++) y[to + j] = start;
    if (leafWidth == 1 && combine == 0) {
      for (int tree = 0; tree < at.length; tree++) y[to + column[tree]] += values[leaf(tree)];
      return;
    }
    for (int tree = 0; tree < at.length; tree++) {
      for (int k = 0, j = to + column[tree]; k < leafWidth; k++, j++) {
        $T value = values[leaf(tree) * leafWidth + k];
        y[j] = combine == 0 ? y[j] + value : combine == 1 ? Math.min(y[j], value) : Math.max(y[j], value);
      }
    }
  }
}
//end
