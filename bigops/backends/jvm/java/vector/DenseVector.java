// Dense.java on the Vector API. It is compiled only where Java has that switched on.

import jdk.incubator.vector.*;

//each $T $Name: float Float, double Double
public class $NameDenseVector extends $NameDense {
  private static final VectorSpecies V = $NameVector.SPECIES_PREFERRED;
  private static final int LANES = V.length();

  // For a batch, the columns are cut into panels. Six rows' sums of one fill the registers.
  private static final int PANEL = LANES * (V.vectorBitSize() >= 512 ? 4 : 2);
  private volatile $T[][] panels;

  public $NameDenseVector($T[] weights, int[] shape) { super(weights, shape); }

  // For one row, they are cut into tiles of 8, 2 and 1 vectors.
  private int tileWidth(int column) {
    int vectors = (width - column + LANES - 1) / LANES;
    return LANES * (vectors >= 8 ? 8 : vectors >= 2 ? 2 : 1);
  }

  protected $T[][] arrange() { return cut(false); }

  private $T[][] cut(boolean forBatch) {
    java.util.ArrayList made = new java.util.ArrayList();
    for (int column = 0; column < width; ) {
      int across = forBatch ? PANEL : tileWidth(column);
      $T[] tile = new $T[size * across];
      for (int i = 0; i < size; i++) {
        System.arraycopy(weights, i * width + column, tile, i * across, Math.min(across, width - column));
      }
      made.add(tile);
      column += across;
    }
    return ($T[][]) made.toArray(new $T[0][]);
  }

  public void timesAll($T[][] xs, int first, $T[][] ys, int to, int count) {
    if (xs.length == 1) {
      super.timesAll(xs, first, ys, to, count);
      return;
    }
    $T[][] all = panels != null ? panels : (panels = cut(true));
    for (int p = 0; p < all.length; p++) {
      for (int row = 0; row < count; row += 6) {
        if (PANEL == 4 * LANES) sixByFour(all[p], size, xs, first, ys, to + p * PANEL, row, count - 1);
        else sixByTwo(all[p], size, xs, first, ys, to + p * PANEL, row, count - 1);
      }
    }
  }

  private static void sixByFour($T[] w, int size, $T[][] xs, int first, $T[][] ys, int to, int row, int last) {
    //each $r: 0, 1, 2, 3, 4, 5
    $T[] x$r = xs[Math.min(row + $r, last)];
    //each $k: 0, 1, 2, 3
    $NameVector a$r$k = $NameVector.zero(V);
    //end
    //end
    for (int i = 0; i < size; i++) {
      //each $k: 0, 1, 2, 3
      $NameVector w$k = $NameVector.fromArray(V, w, (4 * i + $k) * LANES);
      //end
      //each $r: 0, 1, 2, 3, 4, 5
      $NameVector v$r = $NameVector.broadcast(V, x$r[first + i]);
      //each $k: 0, 1, 2, 3
      a$r$k = w$k.fma(v$r, a$r$k);
      //end
      //end
    }
    //each $r: 0, 1, 2, 3, 4, 5
    $T[] y$r = ys[Math.min(row + $r, last)];
    //each $k: 0, 1, 2, 3
    a$r$k.intoArray(y$r, to + $k * LANES);
    //end
    //end
  }

  private static void sixByTwo($T[] w, int size, $T[][] xs, int first, $T[][] ys, int to, int row, int last) {
    //each $r: 0, 1, 2, 3, 4, 5
    $T[] x$r = xs[Math.min(row + $r, last)];
    //each $k: 0, 1
    $NameVector a$r$k = $NameVector.zero(V);
    //end
    //end
    for (int i = 0; i < size; i++) {
      //each $k: 0, 1
      $NameVector w$k = $NameVector.fromArray(V, w, (2 * i + $k) * LANES);
      //end
      //each $r: 0, 1, 2, 3, 4, 5
      $NameVector v$r = $NameVector.broadcast(V, x$r[first + i]);
      //each $k: 0, 1
      a$r$k = w$k.fma(v$r, a$r$k);
      //end
      //end
    }
    //each $r: 0, 1, 2, 3, 4, 5
    $T[] y$r = ys[Math.min(row + $r, last)];
    //each $k: 0, 1
    a$r$k.intoArray(y$r, to + $k * LANES);
    //end
    //end
  }

  public void times($T[] x, int first, int[] places, $T[] y) {
    $T[][] tiles = layout();
    boolean some = tileWidth(0) == 8 * LANES && seemsSparse(x, first);
    int count = some ? nonzeros(x, first, places) : size;
    for (int t = 0, column = 0; t < tiles.length; t++) {
      int across = tileWidth(column);
      if (across == 8 * LANES && some) eightSome(tiles[t], x, first, places, count, y, column);
      else if (across == 8 * LANES) eightAll(tiles[t], x, first, places, count, y, column);
      else if (across == 2 * LANES) two(tiles[t], x, first, size, y, column);
      else one(tiles[t], x, first, size, y, column);
      column += across;
    }
  }

  // Passing over zeros changes no sum, so a few elements may decide whether to look for them.
  private boolean seemsSparse($T[] x, int first) {
    int every = 1;
    for (int i = 0, step = size / 12 | 1; i < size; i += step) every &= nonzero(x[first + i]);
    return every == 0;
  }

  //each $Which $place: Some places[n], All n
  private static void eight$Which($T[] w, $T[] x, int first, int[] places, int count, $T[] y, int column) {
    $NameVector a0 = $NameVector.zero(V), a1 = a0, a2 = a0, a3 = a0, a4 = a0, a5 = a0, a6 = a0, a7 = a0;
    for (int n = 0; n < count; n++) {
      int at = $place * 8 * LANES;
      $NameVector v = $NameVector.broadcast(V, x[first + $place]);
      //each $k: 0, 1, 2, 3, 4, 5, 6, 7
      a$k = $NameVector.fromArray(V, w, at + $k * LANES).fma(v, a$k);
      //end
    }
    //each $k: 0, 1, 2, 3, 4, 5, 6, 7
    a$k.intoArray(y, column + $k * LANES);
    //end
  }
  //end

  // In a narrow tile, finding the zeros would cost what it saves. Four sums keep the processor busy.
  private static void two($T[] w, $T[] x, int first, int size, $T[] y, int column) {
    $NameVector a0 = $NameVector.zero(V), a1 = a0, b0 = a0, b1 = a0;
    for (int i = 0; i < size - 1; i += 2) {
      $NameVector u = $NameVector.broadcast(V, x[first + i]), v = $NameVector.broadcast(V, x[first + i + 1]);
      //each $sum $by $k: a0 u 0, a1 u 1, b0 v 2, b1 v 3
      $sum = $NameVector.fromArray(V, w, (2 * i + $k) * LANES).fma($by, $sum);
      //end
    }
    a0.add(b0).intoArray(y, column);
    a1.add(b1).intoArray(y, column + LANES);
    rest(w, x, first, size & -2, size, y, column, 2 * LANES);
  }

  private static void one($T[] w, $T[] x, int first, int size, $T[] y, int column) {
    $NameVector a0 = $NameVector.zero(V), a1 = a0, a2 = a0, a3 = a0;
    for (int i = 0; i < size - 3; i += 4) {
      //each $k: 0, 1, 2, 3
      a$k = $NameVector.fromArray(V, w, (i + $k) * LANES).fma($NameVector.broadcast(V, x[first + i + $k]), a$k);
      //end
    }
    a0.add(a1).add(a2.add(a3)).intoArray(y, column);
    rest(w, x, first, size & -4, size, y, column, LANES);
  }

  private static void rest($T[] w, $T[] x, int first, int from, int size, $T[] y, int column, int across) {
    for (int i = from; i < size; i++) {
      for (int j = 0; j < across; j++) y[column + j] += x[first + i] * w[i * across + j];
    }
  }
}
//end
