// A tensor as Spark's nested arrays, or as little-endian bytes. Both are copies.

import java.util.Arrays;
import org.apache.spark.sql.catalyst.expressions.UnsafeArrayData;
import org.apache.spark.sql.catalyst.util.ArrayData;
import org.apache.spark.sql.catalyst.util.GenericArrayData;
import org.apache.spark.unsafe.Platform;

public class Writer {
  //each $T $UPPER $width: boolean BOOLEAN 1, byte BYTE 1, short SHORT 2, int INT 4, long LONG 8, float FLOAT 4, double DOUBLE 8
  public static ArrayData flat($T[] items, int first, int count) {
    long from = Platform.$UPPER_ARRAY_OFFSET + (long) first * $width;
    return UnsafeArrayData.fromPrimitiveArray(items, (int) from, count, $width);
  }

  public static byte[] packed($T[] items, int count) {
    byte[] bytes = new byte[count * $width];
    Platform.copyMemory(items, Platform.$UPPER_ARRAY_OFFSET, bytes, Platform.BYTE_ARRAY_OFFSET, bytes.length);
    return bytes;
  }
  //end

  public static ArrayData flat(Object[] items, int first, int count) {
    return new GenericArrayData((Object) Arrays.copyOfRange(items, first, first + count, Object[].class));
  }

  //each $T: boolean, byte, short, int, long, float, double, Object
  public static ArrayData nested($T[] items, int[] shape, int axis, int block) {
    if (axis == shape.length - 1) return flat(items, block * shape[axis], shape[axis]);
    Object[] inner = new Object[shape[axis]];
    for (int i = 0; i < inner.length; i++) inner[i] = nested(items, shape, axis + 1, block * inner.length + i);
    return new GenericArrayData((Object) inner);
  }
  //end
}
