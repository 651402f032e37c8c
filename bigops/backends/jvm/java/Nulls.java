// Whether an array holds a null. Asking a scan's array about each element takes longer than a
// small network does, so this looks at the flags behind it, where Spark's private fields allow.

import java.lang.reflect.Field;
import org.apache.spark.sql.catalyst.expressions.UnsafeArrayData;
import org.apache.spark.sql.catalyst.util.ArrayData;
import org.apache.spark.sql.execution.vectorized.OnHeapColumnVector;
import org.apache.spark.sql.vectorized.ColumnVector;
import org.apache.spark.sql.vectorized.ColumnarArray;
import org.apache.spark.unsafe.Platform;

public class Nulls {
  private static final Field DATA = field(ColumnarArray.class, "data"),
      OFFSET = field(ColumnarArray.class, "offset"), FLAGS = field(OnHeapColumnVector.class, "nulls");

  public static boolean in(ArrayData array) {
    int size = array.numElements();
    if (array instanceof UnsafeArrayData) {
      UnsafeArrayData unsafe = (UnsafeArrayData) array;
      long bits = 0, first = unsafe.getBaseOffset() + 8;
      for (int i = 0; i < size; i += 64) bits |= Platform.getLong(unsafe.getBaseObject(), first + i / 8);
      return bits != 0;
    }
    if (array instanceof ColumnarArray && DATA != null && OFFSET != null && FLAGS != null) {
      try {
        ColumnVector all = (ColumnVector) DATA.get(array);
        if (size == 0 || !all.hasNull()) return false;
        // A null or empty array in another row counts as a null too, so that is common.
        if (all instanceof OnHeapColumnVector) {
          return array.isNullAt(0) || any((byte[]) FLAGS.get(all), OFFSET.getInt(array), size);
        }
      } catch (IllegalAccessException error) {
        throw new IllegalStateException(error);
      }
    }
    for (int i = 0; i < size; i++) if (array.isNullAt(i)) return true;
    return false;
  }

  private static boolean any(byte[] flags, int first, int count) {
    long bits = 0;
    int i = first, end = first + count;
    for (; i + 8 <= end; i += 8) bits |= Platform.getLong(flags, Platform.BYTE_ARRAY_OFFSET + (long) i);
    for (; i < end; i++) bits |= flags[i];
    return bits != 0;
  }

  private static Field field(Class owner, String name) {
    try {
      Field field = owner.getDeclaredField(name);
      field.setAccessible(true);
      return field;
    } catch (NoSuchFieldException inAnotherSpark) {
      return null;
    }
  }
}
