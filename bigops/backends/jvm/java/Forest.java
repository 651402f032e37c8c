// A tree ensemble, with one thread's buffers. `forest_tables.py` describes the tables.

//each $T $Name $K $bits $Box: float Float int floatToIntBits Integer, double Double long doubleToLongBits Long
public class $NameForest {
  private final int[] used, firstBin, searching, rowOf, firstBit, exits, nodes, column, bins, at, walking;
  private final $K[] cuts, ranks;
  private final long[][] masks;
  private final long[] open;
  private final byte[] fails;
  private final $T[] values;
  private final int leafWidth, width, combine, masked;

  public $NameForest(Object[] items) {
    used = (int[]) items[0];
    firstBin = (int[]) items[1];
    searching = (int[]) items[2];
    cuts = ($K[]) items[3];
    rowOf = (int[]) items[4];
    masks = (long[][]) java.util.Arrays.copyOf((Object[]) items[5], ((Object[]) items[5]).length, long[][].class);
    firstBit = (int[]) items[6];
    exits = (int[]) items[7];
    nodes = (int[]) items[8];
    fails = (byte[]) items[9];
    values = ($T[]) items[10];
    column = (int[]) items[11];
    int[] sizes = (int[]) items[12];
    leafWidth = sizes[0];
    width = sizes[1];
    combine = sizes[2];
    masked = sizes[3];
    ranks = new $K[used.length];
    bins = new int[used.length];
    open = new long[masks[0].length + 1];
    at = new int[column.length];
    walking = new int[column.length + used.length + 4];
  }

  public void score($T[] x, int first, $T[] y, int to) {
    bin(x, first);
    mask();
    if (nodes.length == 0 && width == 1 && combine == 0) {
      y[to] = sumOfExits();
      return;
    }
    leave();
    if (nodes.length > 0) {
      for (int f = 0; f < used.length; f++) if (x[first + used[f]] != x[first + used[f]]) bins[f] = -1 << 30;
      for (int count = unfinished(at.length); count > 0; count = unfinished(count)) step(count);
    }
    if (width == 1 && combine == 0) y[to] = sum();
    else gather(y, to);
  }

  private void bin($T[] x, int first) {
    for (int f = 0; f < used.length; f++) {
      $K bits = $Name.$bits(x[first + used[f]] + 0);  // The sum makes -0.0 equal to 0.0.
      ranks[f] = bits ^ ((bits >> -1) & $Box.MAX_VALUE);
      bins[f] = firstBin[f];
    }
    for (int level = searching.length - 1; level >= 0; level--) halve(searching[level], 1 << level);
  }

  // No loop here branches on the data, and none of its turns waits for the one before.
  private void halve(int count, int half) {
    for (int f = 0; f < count; f++) bins[f] += half & below(cuts[bins[f] + half - 1], ranks[f]);
  }

  private static int below(int a, int b) { return (int) (((long) a - b) >> 63); }
  private static int below(long a, long b) { return (int) (((a - b) ^ ((a ^ b) & ((a - b) ^ a))) >> 63); }

  private void mask() {
    java.util.Arrays.fill(open, -1L);
    if (masked == 0) return;
    int count = 0;
    for (int f = 0; f < bins.length; f++) {
      int row = walking[count] = rowOf[bins[f]];
      count += -row >>> 31;  // Row 0 closes nothing.
    }
    for (int i = 0; i < 4; i++) walking[count + i] = 0;
    for (int i = 0; i < count; i += 4) {
      and(open, masks[walking[i]], masks[walking[i + 1]], masks[walking[i + 2]], masks[walking[i + 3]]);
    }
  }

  // HotSpot vectorises this.
  private static void and(long[] open, long[] a, long[] b, long[] c, long[] d) {
    for (int i = 0; i < a.length; i++) open[i] &= a[i] & b[i] & c[i] & d[i];
  }

  private int exit(int tree) {
    int bit = firstBit[tree];
    return bit + Long.numberOfTrailingZeros(open[bit >>> 6] >>> bit | open[(bit >>> 6) + 1] << 1 << ~bit);
  }

  private $T sumOfExits() {
    $T sum = 0;
    for (int tree = 0; tree < firstBit.length; tree++) sum += values[exit(tree)];
    return sum;
  }

  private void leave() {
    for (int tree = 0; tree < at.length; tree++) {
      at[tree] = exits[exit(tree)];
      walking[tree] = tree;
    }
  }

  private int unfinished(int count) {
    int left = 0;
    for (int i = 0; i < count; i++) {
      int tree = walking[left] = walking[i];
      left += ~at[tree] >>> 31;
    }
    return left;
  }

  private void step(int count) {
    for (int i = 0; i < count; i++) {
      int tree = walking[i], node = at[tree], test = nodes[node];
      at[tree] = nodes[node + 2 + fails[Math.max(nodes[node + 1] + bins[test >> 1], test & 1)]];
    }
  }

  private $T sum() {
    $T sum = 0;
    for (int tree = 0; tree < at.length; tree++) sum += values[~at[tree]];
    return sum;
  }

  private void gather($T[] y, int to) {
    $T start = combine == 0 ? 0 : combine == 1 ? $Name.POSITIVE_INFINITY : $Name.NEGATIVE_INFINITY;
    for (int j = 0; j < width; j++) y[to + j] = start;
    if (leafWidth == 1 && combine == 0) {
      for (int tree = 0; tree < at.length; tree++) y[to + column[tree]] += values[~at[tree]];
      return;
    }
    for (int tree = 0; tree < at.length; tree++) {
      for (int k = 0, j = to + column[tree]; k < leafWidth; k++, j++) {
        $T leaf = values[~at[tree] * leafWidth + k];
        y[j] = combine == 0 ? y[j] + leaf : combine == 1 ? Math.min(y[j], leaf) : Math.max(y[j], leaf);
      }
    }
  }
}
//end
