// The leaf that each row of a block reaches in one small tree. `leaf_tests.py` describes the tests.

import jdk.incubator.vector.*;

public class LeafFinderVector extends LeafFinder {
  private static final VectorSpecies V = ByteVector.SPECIES_PREFERRED;
  private static final int LANES = V.length();

  public LeafFinderVector() { super(8 * LANES); }

  public void find(int[] tests, int from, int end, byte[] columns, byte[] leaves, int to) {
    //each $k: 0, 1, 2, 3, 4, 5, 6, 7
    ByteVector a$k = ByteVector.zero(V);
    //end
    for (int n = from; n < end; n++) {
      int column = tests[2 * n] * 8 * LANES, word = tests[2 * n + 1];
      //each $name $shift: here 0, right 8, cut 16
      ByteVector $name = ByteVector.broadcast(V, (byte) (word >> $shift));
      //end
      //each $k: 0, 1, 2, 3, 4, 5, 6, 7
      VectorMask fails$k = ByteVector.fromArray(V, columns, column + $k * LANES).compare(VectorOperators.GT, cut);
      a$k = (ByteVector) a$k.blend(right, fails$k.and(a$k.compare(VectorOperators.EQ, here)));
      //end
    }
    //each $k: 0, 1, 2, 3, 4, 5, 6, 7
    a$k.intoArray(leaves, to + $k * LANES);
    //end
  }
}
