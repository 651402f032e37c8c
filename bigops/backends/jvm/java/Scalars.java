// Elementwise operations where Java's own differ from NumPy's, and the sizes of ragged axes.

import java.math.BigDecimal;
import java.math.MathContext;
import java.math.RoundingMode;
import org.apache.spark.unsafe.types.UTF8String;

public class S {
  //each $T: float, double
  public static $T sign($T a) { return Math.signum(a) + 0; }
  public static $T trunc($T a) { return ($T) (a < 0 ? Math.ceil(a) : Math.floor(a)); }

  public static $T remainder($T a, $T b) {
    $T rest = a % b;
    if (rest == 0) return Math.copySign(rest, b);
    return (b < 0) != (rest < 0) ? rest + b : rest;
  }

  public static $T floorDivide($T a, $T b) {
    if (b == 0) return a / b;
    $T rest = a % b, near = (a - rest) / b;
    if (rest != 0 && (b < 0) != (rest < 0)) near -= 1;
    if (near == 0) return Math.copySign(near, a / b);
    $T floor = ($T) Math.floor(near);
    return near - floor > 0.5f ? floor + 1 : floor;
  }
  //end

  public static double pow(double a, double b) {
    return a == 1 || (a == -1 && Double.isInfinite(b)) ? 1 : Math.pow(a, b);
  }

  public static long pow(long a, long b) {
    long result = 1;
    for (; b > 0; b >>= 1, a *= a) if ((b & 1) != 0) result *= a;
    return result;
  }

  public static double tanh(double a) { return Math.tanh(a); }

  // Math.tanh is several times as slow as Math.exp, which is exact enough for a float.
  public static float tanh(float a) {
    if (Math.abs(a) < 1e-4f) return a;
    return (float) (1 - 2 / (Math.exp(2.0 * a) + 1));
  }

  public static double asinh(double a) {
    double size = Math.abs(a);
    if (size > 1e8) return Math.copySign(Math.log(size) + Math.log(2), a);
    return Math.copySign(Math.log1p(size + a * a / (1 + Math.sqrt(1 + a * a))), a);
  }

  public static double acosh(double a) {
    if (a < 1) return Double.NaN;
    return a > 1e8 ? Math.log(a) + Math.log(2) : Math.log1p(a - 1 + Math.sqrt((a - 1) * (a + 1)));
  }

  public static double atanh(double a) { return 0.5 * (Math.log1p(a) - Math.log1p(-a)); }
  public static long shiftLeft(long a, long by) { return by < 0 || by > 63 ? 0 : a << by; }
  public static long shiftRight(long a, long by) { return a >> (by < 0 || by > 63 ? 63 : by); }
  public static int place(long index, int size) { return (int) (index < 0 ? index + size : index); }

  public static int compare(byte[] a, byte[] b) {
    return org.apache.spark.unsafe.types.ByteArray.compareBinary(a, b);
  }

  public static int compare(UTF8String a, UTF8String b) { return compare(a.getBytes(), b.getBytes()); }

  //each $T: boolean, byte, short, int, long, float, double, UTF8String
  public static $T[] sized($T[] held, double count) {
    return held != null && held.length >= count ? held : new $T[size(count)];
  }
  //end

  public static byte[][] sized(byte[][] held, double count) {
    return held != null && held.length >= count ? held : new byte[size(count)][];
  }

  public static int size(double count) {
    if (count <= 1 << 28) return (int) count;
    throw new GraphError("One row's tensor has " + (long) count + " elements, which is too many "
        + "for the JVM. Check the sizes, or pass engine=\"arrow\".");
  }

  /** `wanted` with its -1 worked out. */
  public static int[] reshaped(long[] shape, long[] wanted) {
    long total = 1, known = 1;
    int open = 0;
    for (long size : shape) total *= size;
    for (long size : wanted) {
      if (size < 0) open += size == -1 ? 1 : 2;
      else known *= size;
    }
    if (open > 1) {
      throw new BadRowError("reshape: the shape " + java.util.Arrays.toString(wanted)
          + " may have one -1, and no other negative size.");
    }
    long rest = open == 0 ? 1 : total / Math.max(known, 1L);
    if (known * rest != total) {
      throw new BadRowError("reshape: " + java.util.Arrays.toString(shape) + " has " + total
          + " elements, which do not fill " + java.util.Arrays.toString(wanted) + ".");
    }
    int[] solved = new int[wanted.length];
    for (int i = 0; i < solved.length; i++) solved[i] = size(wanted[i] == -1 ? rest : wanted[i]);
    return solved;
  }
}

/** Values as Python writes them, for messages. */
public class Show {
  public static String of(long x) { return Long.toString(x); }
  public static String of(boolean x) { return x ? "True" : "False"; }
  public static String of(byte[] x) { return "b" + quoted(UTF8String.fromBytes(x).toString()); }
  public static String of(UTF8String x) { return x.toString(); }

  //each $T $Box $sure: float Float 6, double Double 15
  public static String of($T x) {
    if (x != x || $Box.isInfinite(x)) return x != x ? "nan" : x > 0 ? "inf" : "-inf";
    if (x == 0) return $Box.toString(x);
    BigDecimal digits = shortest(x);
    int power = digits.precision() - digits.scale() - 1;
    if (power >= -4 && power < 16) return plain(digits);
    String sign = (power < 0 ? "e-" : "e+") + (Math.abs(power) < 10 ? "0" : "");
    return digits.scaleByPowerOfTen(-power).toPlainString() + sign + Math.abs(power);
  }

  /** As Java 19 and later write it. Earlier ones give some numbers more digits than they need. */
  public static String asJava($T x) {
    String text = $Box.toString(x);
    if (x != x || $Box.isInfinite(x) || text.length() <= $sure + 1) return text;
    BigDecimal digits = shortest(x);
    int power = digits.precision() - digits.scale() - 1;
    return text.indexOf('E') < 0 ? plain(digits) : plain(digits.scaleByPowerOfTen(-power)) + "E" + power;
  }

  private static BigDecimal shortest($T x) {
    BigDecimal exact = new BigDecimal((double) x), best = new BigDecimal($Box.toString(x));
    for (int count = best.precision(); count > 0; count--) {
      BigDecimal fewer = exact.round(new MathContext(count, RoundingMode.HALF_EVEN));
      if ($Box.parse$Box(fewer.toString()) == x) best = fewer;
      else if (count < best.precision()) break;
    }
    return best.stripTrailingZeros();
  }
  //end

  private static String plain(BigDecimal digits) {
    return digits.toPlainString() + (digits.scale() > 0 ? "" : ".0");
  }

  public static String quoted(String text) {
    String mark = text.contains("'") && !text.contains("\"") ? "\"" : "'";
    String escaped = text.replace("\\", "\\\\").replace(mark, "\\" + mark);
    return mark + escaped.replace("\n", "\\n").replace("\r", "\\r").replace("\t", "\\t") + mark;
  }
}
