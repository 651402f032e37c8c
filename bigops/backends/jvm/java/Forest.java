// A tree ensemble, with one thread's buffers. `forest_tables.py` describes the tables.
// The loops go through Platform, since checking each index would double their time.

import org.apache.spark.unsafe.Platform;

//each $T $Name $Key $K $size $bits $Box: float Float Int int 4 floatToIntBits Integer, double Double Long long 8 doubleToLongBits Long
public class $NameForest {
  private static final long BYTES = Platform.BYTE_ARRAY_OFFSET, CHARS = Platform.SHORT_ARRAY_OFFSET,
      INTS = Platform.INT_ARRAY_OFFSET, LONGS = Platform.LONG_ARRAY_OFFSET;
  private static final int GAP = 32;

  private final int[] used, firstBin, searching, ordered, edges, tabled, rows, roots, column;
  private final $K[] cuts, ranks;
  private final short[] choices, chosen;
  private final long[] exits, nodes, at;
  private final byte[] fails;
  private final $T[] values;
  private final int leafWidth, width, combine, places, firstExit, passes, firstLeaf, steps;
  private final int[] bins, slots, heldEdges, heldRows, reached, walking;

  public $NameForest(Object[] items) {
    int n = 0;
    //each $field $Kind: used int, firstBin int, searching int, cuts $K, ordered int, edges int, tabled int, rows int, choices short, roots int, exits long, nodes long, fails byte, values $T, column int
    $field = ($Kind[]) items[n++];
    //end
    int[] sizes = (int[]) items[n];
    n = 0;
    //each $field: leafWidth, width, combine, places, firstExit, passes, firstLeaf, steps
    $field = sizes[n++];
    //end
    ranks = new $K[used.length];
    bins = new int[used.length];
    slots = new int[2 * used.length];
    java.util.Arrays.fill(heldEdges = new int[ordered.length / 3], -1);
    heldRows = new int[tabled.length / 3];
    chosen = java.util.Arrays.copyOfRange(choices, 2 * places, 3 * places);
    reached = new int[roots.length];
    at = new long[roots.length];
    walking = new int[roots.length];
  }

  public void score($T[] x, int first, $T[] y, int to) {
    bin(x, first);
    settleOrdered();
    settleTabled();
    for (int i = 0; i < passes; i++) follow(chosen, i == 0 ? roots : reached, reached);
    if (steps == 0 && width == 1 && combine == 0) {
      y[to] = sumOfExits();
      return;
    }
    fillSlots(x, first);
    for (int tree = 0; tree < at.length; tree++) at[tree] = exits[reached[tree] - firstExit];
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

  private void settleOrdered() {
    for (int s = 0; s < heldEdges.length; s++) {
      int edge = edges[bins[ordered[3 * s]]], held = heldEdges[s];
      heldEdges[s] = edge;
      if ((edge | held) >= 0) {
        // Whole blocks copy quickest. They may run over into the gaps around the feature's places.
        int rising = held - edge >> 31, count = Math.abs(edge - held) + GAP - 1 & -GAP;
        int from = edge - (count & rising);
        System.arraycopy(choices, from + (places & rising), chosen, from, count);
      } else if (edge != held) {
        renew(ordered[3 * s + 1], edge, ordered[3 * s + 2]);
      }
    }
  }

  /** Before or after a NaN, whose edge is -1. */
  private void renew(int start, int edge, int end) {
    if (edge < 0) {
      System.arraycopy(choices, 2 * places + start, chosen, start, end - start);
    } else {
      System.arraycopy(choices, places + start, chosen, start, edge - start);
      System.arraycopy(choices, edge, chosen, edge, end - edge);
    }
  }

  private void settleTabled() {
    for (int s = 0; s < heldRows.length; s++) {
      int row = rows[bins[tabled[3 * s]]], start = tabled[3 * s + 1];
      if (row != heldRows[s]) System.arraycopy(choices, row, chosen, start, tabled[3 * s + 2] - start);
      heldRows[s] = row;
    }
  }

  private static void follow(short[] chosen, int[] from, int[] to) {
    for (int tree = 0; tree < from.length; tree++) {
      int place = from[tree];
      //each $level: 1, 2, 3, 4, 5, 6
      place = Platform.getShort(chosen, CHARS + 2L * place) & 0xFFFF;  // Janino keeps the sign in a cast to char.
      //end
      to[tree] = place;
    }
  }

  private $T sumOfExits() {
    $T sum = 0;
    for (int place : reached) sum += values[place - firstExit];
    return sum;
  }

  private void fillSlots($T[] x, int first) {
    for (int f = 0; f < used.length; f++) {
      int bin = slots[2 * f] = bins[f] - firstBin[f];
      slots[2 * f + 1] = x[first + used[f]] == x[first + used[f]] ? bin : 0;
    }
  }

  private static long next(long[] nodes, int[] slots, byte[] fails, long node) {
    int bin = Platform.getInt(slots, INTS + 4 * (node & 0xFFFF));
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
