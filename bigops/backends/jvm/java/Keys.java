// The positions of fixed keys, in a table with open addressing. Of equal keys, the last counts.

import org.apache.spark.unsafe.Platform;
import org.apache.spark.unsafe.array.ByteArrayMethods;
import org.apache.spark.unsafe.types.UTF8String;

public class Keys {
  private static final long MIX = 0x9E3779B97F4A7C15L;

  // A slot is three words: the key's first 16 bytes, then its length and its position plus 1.
  // So a short key is found in one cache line, with no pointer to follow.
  private final long[] slots;
  private final UTF8String[] texts;
  private final int count, shift, mask;

  public static Object of(Object[] items) { return new Keys(items[0]); }

  private Keys(Object keys) {
    texts = keys instanceof long[] ? null : (UTF8String[]) keys;
    count = java.lang.reflect.Array.getLength(keys);
    int bits = 33 - Integer.numberOfLeadingZeros(Math.max(count, 1) * (count < 1024 ? 4 : 1) - 1);
    shift = 64 - bits;
    mask = (1 << bits) - 1;
    slots = new long[3 << bits];
    for (int i = 0; i < count; i++) {
      Object base = texts == null ? null : texts[i].getBaseObject();
      long start = texts == null ? 0 : texts[i].getBaseOffset();
      int size = texts == null ? 8 : texts[i].numBytes();
      long head = texts == null ? ((long[]) keys)[i] : word(base, start, size);
      long next = size > 8 ? word(base, start + 8, size - 8) : 0;
      int at = slot(head, next, base, start, size);
      slots[at] = head;
      slots[at + 1] = next;
      slots[at + 2] = (long) size << 32 | i + 1;
    }
  }

  /** Up to 8 bytes as a number that no other bytes of that length have. */
  private static long word(Object base, long at, int size) {
    if (size >= 8) return Platform.getLong(base, at);
    if (size >= 4) return (long) Platform.getInt(base, at) << 32 | Platform.getInt(base, at + size - 4) & 0xFFFFFFFFL;
    if (size == 0) return 0;
    return (Platform.getByte(base, at) & 255) << 16 | (Platform.getByte(base, at + size / 2) & 255) << 8
        | Platform.getByte(base, at + size - 1) & 255;
  }

  private int slot(long head, long next, Object base, long start, int size) {
    long hash = (head + size) * MIX;
    hash = (hash ^ hash >>> 32 ^ next) * MIX;
    for (int i = 16; i < size; i += 8) hash = (hash ^ hash >>> 32 ^ word(base, start + i, size - i)) * MIX;
    for (int i = (int) (hash >>> shift); ; i = i + 1 & mask) {
      long tail = slots[3 * i + 2];
      if (tail == 0) return 3 * i;
      if (((slots[3 * i] ^ head) | (slots[3 * i + 1] ^ next) | (tail >>> 32 ^ size)) == 0
          && (size <= 16 || same(texts[(int) tail - 1], base, start))) {
        return 3 * i;
      }
    }
  }

  private static boolean same(UTF8String key, Object base, long start) {
    return ByteArrayMethods.arrayEquals(key.getBaseObject(), key.getBaseOffset(), base, start, key.numBytes());
  }

  private int position(int slot) {
    int found = (int) slots[slot + 2];
    return found == 0 ? count : found - 1;
  }

  /** The position, or the number of keys if it is not among them. */
  public int find(Object base, long start, int size) {
    long next = size > 8 ? word(base, start + 8, size - 8) : 0;
    return position(slot(word(base, start, size), next, base, start, size));
  }

  public int find(UTF8String key) { return find(key.getBaseObject(), key.getBaseOffset(), key.numBytes()); }
  public int find(long key) { return position(slot(key, 0, null, 0, 8)); }
  public int find(double key) { return find(Double.doubleToLongBits(key + 0.0)); }
  public int size() { return count; }
}
