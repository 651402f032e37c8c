// A vector times a constant matrix. Zeros in the vector are passed over, as ReLUs make many.

//each $T $Name: float Float, double Double
public class $NameDense {
  protected final int size, width;
  protected final $T[] weights;
  private final boolean finite;
  private volatile $T[][] layout;

  public static Object of(Object[] items) {
    Object quicker = Data.createIfCompiled("$NameDenseVector", items);
    return quicker != null ? quicker : (Object) new $NameDense(($T[]) items[0], (int[]) items[1]);
  }

  public $NameDense($T[] weights, int[] shape) {
    this.weights = weights;
    size = shape[0];
    width = shape[1];
    $T zero = 0;
    for ($T weight : weights) zero += weight - weight;
    finite = zero == 0;
  }

  /** The weights as `times` reads them. A class that gets only batches never needs that copy. */
  protected final $T[][] layout() { return layout != null ? layout : (layout = arrange()); }

  protected $T[][] arrange() {
    $T[][] rows = new $T[size][];
    for (int i = 0; i < size; i++) rows[i] = java.util.Arrays.copyOfRange(weights, i * width, (i + 1) * width);
    return rows;
  }

  /** `y` has room for 64 more elements than the result, and `places` for one more than `x`. */
  public void times($T[] x, int first, int[] places, $T[] y) {
    multiply(x, first, places, nonzeros(x, first, places), y);
  }

  public void timesAll($T[][] xs, int first, $T[][] ys, int to, int count) {
    int[] places = new int[size + 1];
    $T[] y = new $T[width + 64];
    for (int row = 0; row < count; row++) {
      times(xs[row], first, places, y);
      System.arraycopy(y, 0, ys[row], to, width);
    }
  }

  protected final int nonzeros($T[] x, int first, int[] places) {
    int count = 0, always = finite ? 0 : 1;  // Zero times infinity is NaN.
    for (int i = 0; i < size; i++) {
      places[count] = i;
      count += nonzero(x[first + i]) | always;
    }
    return count;
  }

  // Without a branch, which would be wrong half of the time.
  protected static int nonzero(float x) { return -(Float.floatToRawIntBits(x) & Integer.MAX_VALUE) >>> 31; }
  protected static int nonzero(double x) { return (int) (-(Double.doubleToRawLongBits(x) & Long.MAX_VALUE) >>> 63); }

  // HotSpot vectorises these loops, since each array starts at 0.
  private void multiply($T[] x, int first, int[] places, int count, $T[] y) {
    java.util.Arrays.fill(y, 0, width, 0);
    $T[][] rows = layout();
    int n = 0;
    for (; n + 1 < count; n += 2) {
      $T a = x[first + places[n]], b = x[first + places[n + 1]];
      $T[] p = rows[places[n]], q = rows[places[n + 1]];
      for (int j = 0; j < p.length; j++) y[j] += a * p[j] + b * q[j];
    }
    if (n < count) {
      $T a = x[first + places[n]];
      $T[] p = rows[places[n]];
      for (int j = 0; j < p.length; j++) y[j] += a * p[j];
    }
  }
}
//end
