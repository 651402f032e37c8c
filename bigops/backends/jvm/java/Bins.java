// Which bin of a feature a number lies in. `forest_bins.py` describes the tables.
// The loops go through Platform, since checking each index would double their time.

import org.apache.spark.unsafe.Platform;

//each $T $Name $Key $K $size $bits $Box $UPPER: float Float Int int 4 floatToIntBits Integer INT, double Double Long long 8 doubleToLongBits Long LONG
public class $NameBins {
  private static final long CUTS = Platform.$UPPER_ARRAY_OFFSET;

  public final int[] used;
  private final int[] firstCut, firstBucket, lastBucket, shifts, steps, buckets;
  private final $K[] bases, gaps, cuts, ranks;

  public $NameBins(Object[] items, int rows) {
    int n = 0;
    //each $field $Kind: used int, firstCut int, firstBucket int, lastBucket int, shifts int, steps int, buckets int, bases $K, gaps $K, cuts $K
    $field = ($Kind[]) items[n++];
    //end
    ranks = new $K[rows];
  }

  private static $K rank($T x) {
    $K bits = $Name.$bits(x + 0);  // The sum makes -0.0 equal to 0.0.
    return bits ^ ((bits >> -1) & $Box.MAX_VALUE);
  }

  private static int bucket($K rank, $K gap, int shift, $K base, int last) {
    $K sign = rank >> -1, place = Math.max((rank ^ sign) - gap, ($K) 0) ^ sign;
    return (int) Math.min(Math.max((place >> shift) - base, ($K) 0), ($K) last);
  }

  /** The bin of the `f`-th feature that is used. */
  public int find(int f, $T x) {
    $K rank = rank(x);
    int bin = buckets[firstBucket[f] + bucket(rank, gaps[f], shifts[f], bases[f], lastBucket[f])];
    for (int half = 1 << steps[f] >> 1; half > 0; half >>= 1) {
      bin += half & below(cuts[firstCut[f] + bin + half - 1], rank);
    }
    return bin;
  }

  /** The same for `count` rows from `start`. No turn of a loop waits for the one before. */
  public void findAll(int f, $T[][] xs, int first, int start, int count, int[] bins) {
    int at = first + used[f], shift = shifts[f], last = lastBucket[f];
    $K base = bases[f], gap = gaps[f];
    $K[] ranks = this.ranks;
    int[] buckets = this.buckets;
    long table = Platform.INT_ARRAY_OFFSET + 4L * firstBucket[f];
    for (int i = 0; i < count; i++) {
      $K rank = ranks[i] = rank(xs[start + i][at]);
      bins[i] = Platform.getInt(buckets, table + 4L * bucket(rank, gap, shift, base, last));
    }
    for (int half = 1 << steps[f] >> 1; half > 0; half >>= 1) {
      halve(cuts, CUTS + $sizeL * (firstCut[f] + half - 1), ranks, bins, count, half);
    }
  }

  private static void halve($K[] cuts, long before, $K[] ranks, int[] bins, int count, int half) {
    for (int i = 0; i < count; i++) {
      bins[i] += half & below(Platform.get$Key(cuts, before + $sizeL * bins[i]), ranks[i]);
    }
  }

  // Minus one if a < b, and else zero.
  private static int below(int a, int b) { return (int) (((long) a - b) >> 63); }
  private static int below(long a, long b) { return (int) (((a - b) ^ ((a ^ b) & ((a - b) ^ a))) >> 63); }
}
//end
