// A tree ensemble. `primitives/trees.py` describes the tables.

//each $T $Name: float Float, double Double
public class $NameForest {
  private final int[] roots, feature, children, column, sets;
  private final boolean[] equality, missing, members;
  private final $T[] threshold, values;
  private final int leafWidth, width, combine;

  public static Object of(Object[] items) { return new $NameForest(items); }

  private $NameForest(Object[] items) {
    roots = (int[]) items[0];
    feature = (int[]) items[1];
    threshold = ($T[]) items[2];
    equality = (boolean[]) items[3];
    missing = (boolean[]) items[4];
    children = (int[]) items[5];
    values = ($T[]) items[6];
    column = (int[]) items[7];
    sets = (int[]) items[8];
    members = (boolean[]) items[9];
    leafWidth = ((int[]) items[10])[0];
    width = ((int[]) items[10])[1];
    combine = ((int[]) items[10])[2];
  }

  public void score($T[] x, int first, $T[] y, int to) {
    $T start = combine == 0 ? 0 : combine == 1 ? $Name.POSITIVE_INFINITY : $Name.NEGATIVE_INFINITY;
    java.util.Arrays.fill(y, to, to + width, start);
    for (int tree = 0; tree < roots.length; tree++) {
      int node = roots[tree];
      while (feature[node] >= 0) node = children[2 * node + (passes(node, x[first + feature[node]]) ? 0 : 1)];
      for (int k = 0, at = to + column[tree]; k < leafWidth; k++, at++) {
        $T leaf = values[children[2 * node] * leafWidth + k];
        y[at] = combine == 0 ? y[at] + leaf : combine == 1 ? Math.min(y[at], leaf) : Math.max(y[at], leaf);
      }
    }
  }

  private boolean passes(int node, $T x) {
    if (x != x) return missing[node];
    int count = sets[2 * node + 1];
    if (count > 0) return x >= 0 && x < count && members[sets[2 * node] + (int) x];
    return equality[node] ? x == threshold[node] : x <= threshold[node];
  }
}
//end
