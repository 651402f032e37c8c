// Hashing, cutting and splitting strings, as `primitives/text/cells.py` and `tokens.py` do.

import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.regex.Pattern;
import org.apache.spark.unsafe.Platform;
import org.apache.spark.unsafe.types.UTF8String;

public class Texts {
  public static int hash(UTF8String text, int seed) {
    byte[] bytes = text.getBytes();
    return hash(bytes, 0, bytes.length, seed);
  }

  /** Scala's MurmurHash3.stringHash, without making a String of ASCII. */
  static int hash(byte[] bytes, int start, int end, int seed) {
    int state = seed, bits = 0, at = start;
    for (; at + 1 < end; at += 2) {
      bits |= bytes[at] | bytes[at + 1];
      state = Integer.rotateLeft(state ^ scrambled(bytes[at] << 16 | bytes[at + 1]), 13) * 5 + 0xE6546B64;
    }
    if (at < end) {
      bits |= bytes[at];
      state ^= scrambled(bytes[at]);
    }
    if (bits < 0) {
      String text = new String(bytes, start, end - start, StandardCharsets.UTF_8);
      return scala.util.hashing.MurmurHash3$.MODULE$.stringHash(text, seed);
    }
    return scala.util.hashing.MurmurHash3$.MODULE$.finalizeHash(state, end - start);
  }

  private static int scrambled(int block) { return Integer.rotateLeft(block * 0xCC9E2D51, 15) * 0x1B873593; }

  public static byte[] substring(byte[] bytes, long start, long length) {
    int first = (int) Math.min(start, (long) bytes.length);
    return Arrays.copyOfRange(bytes, first, first + (int) Math.min(length, (long) bytes.length - first));
  }

  public static UTF8String substring(UTF8String text, long start, long length) {
    int first = (int) Math.min(start, (long) text.numBytes());
    int size = (int) Math.min(length, (long) text.numBytes() - first);
    return UTF8String.fromAddress(text.getBaseObject(), text.getBaseOffset() + first, size).clone();
  }

  public static boolean cuts(UTF8String text, long start, long length) {
    long size = text.numBytes();
    return length > 0 && start < size
        && (inside(text, start) || (length < size - start && inside(text, start + length)));
  }

  private static boolean inside(UTF8String text, long at) {
    return (Platform.getByte(text.getBaseObject(), text.getBaseOffset() + at) & 0xC0) == 0x80;
  }
}

/** One cell, split as Java splits: empty tokens at its end vanish, but an empty cell is one. */
public class Tokens {
  byte[] bytes;
  int count;
  int[] starts = new int[16], ends = new int[16];

  void split(UTF8String cell, byte[] delimiter) {
    bytes = cell.getBytes();
    count = 0;
    for (int start = 0; start <= bytes.length; count++) {
      if (count == starts.length) {
        starts = Arrays.copyOf(starts, 2 * count);
        ends = Arrays.copyOf(ends, 2 * count);
      }
      starts[count] = start;
      ends[count] = find(delimiter, start, bytes.length);
      start = ends[count] + delimiter.length;
    }
    if (count > 1) while (count > 0 && starts[count - 1] == ends[count - 1]) count--;
  }

  /** Where `sought` first stands between `start` and `end`, or else `end`. */
  int find(byte[] sought, int start, int end) {
    for (int at = start; at + sought.length <= end; at++) {
      int same = 0;
      while (same < sought.length && bytes[at + same] == sought[same]) same++;
      if (same == sought.length) return at;
    }
    return end;
  }

  int hash(int token, int seed) { return Texts.hash(bytes, starts[token], ends[token], seed); }
}

/** The ids of a tensor's cells, one cell after another. `finish` pads them with -1. */
public class Ids {
  private static final int SEED = 0xF7CA7FD2, MOST_COMBINATIONS = 1 << 20;

  public int[] ids = new int[16];
  private int[] ends = new int[1];
  private int count, cells;
  private final Tokens[] operands;

  public Ids(int count) {
    operands = new Tokens[count];
    for (int i = 0; i < count; i++) operands[i] = new Tokens();
  }

  public void start() { count = cells = 0; }
  public void split(int operand, UTF8String cell, byte[] delimiter) { operands[operand].split(cell, delimiter); }

  public void cross(int buckets) {
    double total = 1;
    for (Tokens tokens : operands) total *= tokens.count;
    if (operands.length > 1 && total > MOST_COMBINATIONS) {
      throw new BadRowError("A cross has more than 1,048,576 combinations in one cell.");
    }
    if (total > 0) cross(0, SEED, buckets);
    close();
  }

  private void cross(int operand, int seed, int buckets) {
    Tokens tokens = operands[operand];
    if (operand == operands.length - 1) {
      for (int i = 0; i < tokens.count; i++) add(Math.floorMod(tokens.hash(i, seed), buckets));
    } else {
      for (int i = tokens.count - 1; i >= 0; i--) cross(operand + 1, tokens.hash(i, seed), buckets);
    }
  }

  public void lookUp(Keys words, int buckets) {
    Tokens tokens = operands[0];
    for (int i = 0; i < tokens.count; i++) {
      int start = tokens.starts[i];
      int id = words.find(tokens.bytes, Platform.BYTE_ARRAY_OFFSET + (long) start, tokens.ends[i] - start);
      if (id < words.size()) add(id);
      else if (buckets > 0) add(id + Math.floorMod(tokens.hash(i, SEED), buckets));
    }
    close();
  }

  private void add(int id) {
    if (count == ids.length) ids = Arrays.copyOf(ids, 2 * count);
    ids[count++] = id;
  }

  private void close() {
    if (cells == ends.length) ends = Arrays.copyOf(ends, 2 * cells);
    ends[cells++] = count;
  }

  /** The number of ids in the longest cell. */
  public int finish() {
    if (cells < 2) return count;
    int width = ends[0];
    for (int i = 1; i < cells; i++) width = Math.max(width, ends[i] - ends[i - 1]);
    int[] padded = new int[Math.max(16, S.size((double) width * cells))];
    Arrays.fill(padded, -1);
    for (int i = 0, start = 0; i < cells; start = ends[i++]) {
      System.arraycopy(ids, start, padded, i * width, ends[i] - start);
    }
    ids = padded;
    return width;
  }
}

/** Cells such as "3:0.5,0:2". */
public class Pairs extends Tokens {
  private static final Pattern KEY = Pattern.compile("-?\\d{1,18}|0[xX]\\p{XDigit}{1,15}");
  private static final Pattern NUMBER = Pattern.compile("[-+]?(\\d+\\.?\\d*|\\.\\d+)([eE][-+]?\\d+)?");
  private static final Pattern SPECIAL = Pattern.compile("(?i)[-+]?(nan|inf|infinity)");
  private final byte[] delimiter, separator;
  private long digits, divisor;

  public Pairs(byte[] delimiter, byte[] separator) {
    this.delimiter = delimiter;
    this.separator = separator;
  }

  //each $T $Box $exact: float Float 7, double Double 15
  public void parse(UTF8String cell, $T[] to, int first, int width) {
    Arrays.fill(to, first, first + width, 0);
    split(cell, delimiter);
    for (int i = count - 1; i >= 0; i--) {  // Backwards, so that the first of a repeated key stays.
      if (starts[i] == ends[i]) continue;
      int middle = find(separator, starts[i], ends[i]), second = middle + separator.length;
      if (middle == ends[i] || find(separator, second, ends[i]) < ends[i]) {
        String mark = Show.quoted(new String(separator, StandardCharsets.UTF_8));
        throw bad(i, "is not a key, " + mark + " and a value");
      }
      long key = simple(starts[i], middle, 9, false) ? digits : key(i, text(starts[i], middle));
      $T value = simple(second, ends[i], $exact, true)
          ? ($T) digits / ($T) divisor : $Box.parse$Box(number(i, text(second, ends[i])));
      if (key < 0 || key >= width) throw bad(i, "has a key outside 0 to " + (width - 1));
      to[first + (int) key] = value;
    }
  }
  //end

  /** Whether it is so few plain digits that one division rounds it right. */
  private boolean simple(int start, int end, int most, boolean fraction) {
    int seen = 0;
    digits = divisor = 0;
    for (int at = start; at < end; at++) {
      if (bytes[at] == '.' && fraction && divisor == 0) {
        divisor = 1;
      } else if (bytes[at] >= '0' && bytes[at] <= '9' && ++seen <= most) {
        digits = 10 * digits + bytes[at] - '0';
        divisor *= 10;
      } else {
        return false;
      }
    }
    divisor = Math.max(divisor, 1L);
    return seen > 0;
  }

  private long key(int token, String text) {
    if (!KEY.matcher(text).matches()) throw bad(token, "does not hold an integer and a number");
    return text.toLowerCase().startsWith("0x") ? Long.parseLong(text.substring(2), 16) : Long.parseLong(text);
  }

  private String number(int token, String text) {
    if (NUMBER.matcher(text).matches()) return text;
    if (!SPECIAL.matcher(text).matches()) throw bad(token, "does not hold an integer and a number");
    return text.toLowerCase().contains("nan") ? "NaN" : text.startsWith("-") ? "-Infinity" : "Infinity";
  }

  private String text(int start, int end) { return new String(bytes, start, end - start, StandardCharsets.UTF_8).trim(); }

  private BadRowError bad(int token, String problem) {
    String pair = new String(bytes, starts[token], ends[token] - starts[token], StandardCharsets.UTF_8);
    return new BadRowError("The pair " + Show.quoted(pair) + " " + problem + ".");
  }
}
