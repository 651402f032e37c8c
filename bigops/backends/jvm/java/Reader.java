// A column of any kind as one row's tensor. It follows `data/arrow.py` and `data/conform.py`.

import java.math.BigDecimal;
import java.util.Arrays;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.catalyst.expressions.SpecializedGetters;
import org.apache.spark.sql.catalyst.expressions.UnsafeArrayData;
import org.apache.spark.sql.catalyst.util.ArrayData;
import org.apache.spark.sql.types.*;
import org.apache.spark.unsafe.Platform;
import org.apache.spark.unsafe.types.UTF8String;

public class Reader {
  // The first ten are the dtypes, in the order of `tensors.JAVA_TYPES`.
  static final int BOOL = 0, INT8 = 1, INT16 = 2, INT32 = 3, INT64 = 4, UINT8 = 5, FLOAT32 = 6,
      FLOAT64 = 7, STRING = 8, BYTES = 9, DECIMAL = 10, TIMESTAMP = 11, VECTOR = 12, VOID = 13;
  static final String[] NAMES =
      "bool int8 int16 int32 int64 uint8 float32 float64 string bytes".split(" ");
  static final int[] WIDTHS = {1, 1, 2, 4, 8, 1, 4, 8};
  static final long[] LEAST = {0, -128, -32768, Integer.MIN_VALUE, Long.MIN_VALUE, 0};
  static final long[] MOST = {1, 127, 32767, Integer.MAX_VALUE, Long.MAX_VALUE, 255};

  // What the last `read` found. Of the arrays, that of the wanted dtype holds the elements.
  public boolean isNull;
  public int[] shape;
  //each $T: boolean, byte, short, int, long, float, double, UTF8String
  public $T[] $Ts;
  //end
  public byte[][] blobs;

  private final String name;
  private final int wanted, packed;
  private final int[] wantedShape, packedShape;
  private final boolean nullIsNan;
  private int kind, depth, precision, scale, count;
  private int[] found;

  /** `spec` is the quoted name, three codes, and two shapes in which -1 is a ragged axis. */
  public Reader(Object[] spec, DataType column) {
    int[] codes = (int[]) spec[1];
    name = ((String[]) spec[0])[0];
    wanted = codes[0];
    packed = codes[1];
    nullIsNan = codes[2] != 0;
    wantedShape = (int[]) spec[2];
    packedShape = (int[]) spec[3];
    shape = new int[wantedShape.length];
    reserve(1);
    DataType type = column instanceof UserDefinedType ? ((UserDefinedType) column).sqlType() : column;
    for (depth = 0; type instanceof ArrayType; depth++) type = ((ArrayType) type).elementType();
    kind = kindOf(type);
    found = new int[kind == VECTOR ? 1 : depth];
    if (kind < 0 || depth > 0 && kind == VECTOR) {
      throw new GraphError("Unsupported tensor type " + type.simpleString() + " in column " + name
          + ". Cast it to a number, boolean, string or binary, or name one field of a struct.");
    }
    boolean isPacked = kind == BYTES && depth == 0 && wanted < STRING;
    boolean text = wanted >= STRING || kind == STRING || kind == BYTES;
    if (text && kind != wanted && kind != VOID && !isPacked) {
      throw new GraphError("Column " + name + " holds " + (kind < DECIMAL ? NAMES[kind] : "numbers")
          + ", but the input takes " + NAMES[wanted] + ". Cast the column first, or change the input's dtype.");
    }
  }

  private int kindOf(DataType type) {
    if (type instanceof DecimalType) {
      precision = ((DecimalType) type).precision();
      scale = ((DecimalType) type).scale();
      return DECIMAL;
    }
    //each $Type $kind: Boolean BOOL, Byte INT8, Short INT16, Integer INT32, Long INT64, Float FLOAT32, Double FLOAT64, String STRING, Binary BYTES, Date INT32, Timestamp TIMESTAMP, TimestampNTZ TIMESTAMP, Null VOID
    if (type instanceof $TypeType) return $kind;
    //end
    String vector = "struct<type:tinyint,size:int,indices:array<int>,values:array<double>>";
    return type.catalogString().equals(vector) ? VECTOR : -1;
  }

  public void read(SpecializedGetters row, int at) {
    isNull = kind == VOID && depth == 0 || row.isNullAt(at);
    if (isNull) {
      if (!nullIsNan || wantedShape.length > 0) return;
      isNull = false;
      put(0, Double.NaN);
    } else if (depth > 0) {
      readArray(row.getArray(at));
    } else if (kind == VECTOR) {
      readVector(row.getStruct(at, 4));
    } else if (kind == BYTES && wanted != BYTES) {
      readPacked(row.getBinary(at));
    } else {
      fit(found);
      put(0, row, at);
    }
  }

  private void readArray(ArrayData array) {
    if (depth == 1 && kind == wanted && kind < STRING && !Nulls.in(array)) {
      found[0] = array.numElements();
      fit(found);
      //each $T $UPPER $kind: float FLOAT FLOAT32, double DOUBLE FLOAT64
      if (kind == $kind && array instanceof UnsafeArrayData) {  // Without a new array for each row.
        UnsafeArrayData unsafe = (UnsafeArrayData) array;
        long first = unsafe.getBaseOffset() + UnsafeArrayData.calculateHeaderPortionInBytes(found[0]);
        $Ts = S.sized($Ts, (double) found[0]);
        Platform.copyMemory(unsafe.getBaseObject(), first, $Ts, Platform.$UPPER_ARRAY_OFFSET, (long) found[0] * WIDTHS[kind]);
        return;
      }
      //end
      //each $T $Name $kind: boolean Boolean BOOL, byte Byte INT8, short Short INT16, int Int INT32, long Long INT64, float Float FLOAT32, double Double FLOAT64
      if (kind == $kind) $Ts = array.to$NameArray();
      //end
      return;
    }
    Arrays.fill(found, -1);
    measure(array, 0);
    long total = 1;
    for (int level = 0; level < depth; level++) {
      // Below an empty array there is nothing to measure, so any size fits.
      if (found[level] < 0) found[level] = level < shape.length ? Math.max(wantedShape[level], 0) : 0;
      total *= found[level];
    }
    fit(found);
    reserve(total);
    count = 0;
    copy(array, 1);
  }

  private void measure(ArrayData array, int level) {
    int size = array.numElements();
    if (found[level] >= 0 && found[level] != size) throw badShape(wantedShape, "arrays of different lengths");
    found[level] = size;
    boolean last = level == depth - 1;
    if (!(last && nullIsNan) && Nulls.in(array)) {
      throw new BadRowError(
          "Column " + name + ": expected a value in every element, found a null inside an array.");
    }
    if (!last) for (int i = 0; i < size; i++) measure(array.getArray(i), level + 1);
  }

  private void copy(ArrayData array, int level) {
    for (int i = 0, size = array.numElements(); i < size; i++) {
      if (level < depth) copy(array.getArray(i), level + 1);
      else if (nullIsNan && array.isNullAt(i)) put(count++, Double.NaN);
      else put(count++, array, i);
    }
  }

  private void readVector(InternalRow vector) {
    boolean dense = vector.getByte(0) == 1;
    double[] values = vector.getArray(3).toDoubleArray();
    found[0] = dense ? values.length : vector.getInt(1);
    fit(found);
    reserve(found[0]);
    if (dense) {
      for (int i = 0; i < values.length; i++) put(i, values[i]);
      return;
    }
    //each $T $zero: boolean false, byte 0, short 0, int 0, long 0, float 0, double 0
    if ($Ts != null) Arrays.fill($Ts, 0, found[0], ($T) $zero);
    //end
    int[] places = vector.getArray(2).toIntArray();
    for (int i = 0; i < places.length; i++) put(places[i], values[i]);
  }

  private void readPacked(byte[] bytes) {
    int size = bytes.length / WIDTHS[packed];
    int[] stored = new int[Math.max(packedShape.length, 1)];
    int[] declared = packedShape.length == 0 ? new int[] {1} : packedShape;
    if (size * WIDTHS[packed] != bytes.length || !fits(new int[] {size}, declared, stored)) {
      throw badShape(packedShape, bytes.length + " bytes of packed " + NAMES[packed]);
    }
    fit(packedShape.length == 0 ? packedShape : stored);
    reserve(size);
    long at = Platform.BYTE_ARRAY_OFFSET;
    //each $T $UPPER $kind: float FLOAT FLOAT32, double DOUBLE FLOAT64
    if (packed == $kind && wanted == $kind) {
      Platform.copyMemory(bytes, at, $Ts, Platform.$UPPER_ARRAY_OFFSET, bytes.length);
      return;
    }
    //end
    for (int i = 0; i < size; i++, at += WIDTHS[packed]) {
      switch (packed) {
        case BOOL: put(i, bytes[i] != 0 ? 1L : 0L); break;
        case INT8: put(i, (long) bytes[i]); break;
        case UINT8: put(i, bytes[i] & 255L); break;
        case INT16: put(i, (long) Platform.getShort(bytes, at)); break;
        case INT32: put(i, (long) Platform.getInt(bytes, at)); break;
        case INT64: put(i, Platform.getLong(bytes, at)); break;
        case FLOAT32: put(i, Platform.getFloat(bytes, at)); break;
        default: put(i, Platform.getDouble(bytes, at));
      }
    }
  }

  private void fit(int[] given) {
    if (!fits(given, wantedShape, shape)) throw badShape(wantedShape, show(given));
  }

  /** Whether a tensor of shape `given` can be a `wanted`, and `to` the shape that it takes. */
  private static boolean fits(int[] given, int[] wanted, int[] to) {
    if (given.length == wanted.length) {
      for (int i = 0; i < given.length; i++) {
        if (wanted[i] >= 0 && wanted[i] != given[i]) return false;
        to[i] = given[i];
      }
      return true;
    }
    if (given.length > 1 || given.length > wanted.length) return false;
    // A flat array fills a shape of higher rank, and a scalar fills a shape of one element.
    long size = given.length == 0 ? 1 : given[0], known = 1, total = 1, ragged = 0;
    for (int one : wanted) {
      if (one < 0) ragged++;
      else known *= one;
    }
    for (int i = 0; i < wanted.length; i++) {
      to[i] = wanted[i] < 0 ? (int) (size / Math.max(known, 1L)) : wanted[i];
      total *= to[i];
    }
    return ragged < 2 && total == size;
  }

  private void reserve(long size) {
    //each $T $kind: boolean BOOL, byte INT8, short INT16, short UINT8, int INT32, long INT64, float FLOAT32, double FLOAT64, UTF8String STRING
    if (wanted == $kind) $Ts = S.sized($Ts, (double) size);
    //end
    if (wanted == BYTES) blobs = S.sized(blobs, (double) size);
  }

  private void put(int i, SpecializedGetters from, int at) {
    switch (kind) {
      case FLOAT64: put(i, from.getDouble(at)); break;
      case FLOAT32: put(i, from.getFloat(at)); break;
      case INT64: put(i, from.getLong(at)); break;
      case INT32: put(i, (long) from.getInt(at)); break;
      case INT16: put(i, (long) from.getShort(at)); break;
      case INT8: put(i, (long) from.getByte(at)); break;
      case BOOL: put(i, from.getBoolean(at) ? 1L : 0L); break;
      case STRING: UTF8Strings[i] = Utf8.repair(from.getUTF8String(at)); break;
      case BYTES: blobs[i] = from.getBinary(at); break;
      case DECIMAL: put(i, from.getDecimal(at, precision, scale).toJavaBigDecimal()); break;
      default:
        if (wanted < FLOAT32) put(i, Math.floorDiv(from.getLong(at), 1000000L));
        else put(i, from.getLong(at) / 1e6);
    }
  }

  private void put(int i, BigDecimal x) {
    if (wanted >= FLOAT32) put(i, x.doubleValue());
    else if (BigDecimal.valueOf(x.longValue()).compareTo(x) != 0) throw badValue(x.toString());
    else if (x.longValue() < LEAST[wanted] || x.longValue() > MOST[wanted]) throw badValue(x.toString());
    else put(i, x.longValue());
  }

  //each $T: float, double
  private void put(int i, $T x) {
    if (wanted == FLOAT32) floats[i] = (float) x;
    else if (wanted == FLOAT64) doubles[i] = x;
    else if (x == Math.rint(x) && x >= (double) LEAST[wanted] && x < MOST[wanted] + 1.0) put(i, (long) x);
    else throw badValue(Show.of(x));
  }
  //end

  private void put(int i, long x) {
    if (wanted < FLOAT32 && (x < LEAST[wanted] || x > MOST[wanted])) throw badValue(Show.of(x));
    switch (wanted) {
      case BOOL: booleans[i] = x != 0; break;
      case INT8: bytes[i] = (byte) x; break;
      case INT32: ints[i] = (int) x; break;
      case INT64: longs[i] = x; break;
      case FLOAT32: floats[i] = (float) x; break;
      case FLOAT64: doubles[i] = (double) x; break;
      default: shorts[i] = (short) x;
    }
  }

  private BadRowError badValue(String value) {
    return new BadRowError("Column " + name + ": expected " + NAMES[wanted] + ", found " + value
        + ", which would overflow or be rounded.");
  }

  private BadRowError badShape(int[] expected, String actual) {
    return new BadRowError(
        "Column " + name + ": expected shape " + show(expected) + ", found " + actual + ".");
  }

  private static String show(int[] sizes) { return Arrays.toString(sizes).replace("-1", "?"); }
}

/** The readers of a struct's fields. */
public class Readers {
  public final Reader[] each;

  public Readers(Object[] specs, DataType struct) {
    each = new Reader[specs.length];
    for (int i = 0; i < specs.length; i++) {
      each[i] = new Reader((Object[]) specs[i], ((StructType) struct).fields()[i].dataType());
    }
  }
}
