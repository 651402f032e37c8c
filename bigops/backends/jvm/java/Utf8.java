// Spark's strings may hold any bytes. They are read as Python's decode(errors="replace") reads them.

import org.apache.spark.unsafe.Platform;
import org.apache.spark.unsafe.types.UTF8String;

public class Utf8 {
  /** `text` itself if it is UTF-8 or null, and else a copy with U+FFFD for what is not. */
  public static UTF8String repair(UTF8String text) {
    return text == null || isAscii(text.getBaseObject(), text.getBaseOffset(), text.numBytes())
        ? text : replaceInvalid(text);
  }

  private static boolean isAscii(Object base, long start, int size) {
    long bits = 0;
    if (size >= 8) {
      bits = Platform.getLong(base, start) | Platform.getLong(base, start + size - 8);
      for (int i = 8; i < size - 8; i += 8) bits |= Platform.getLong(base, start + i);
    } else if (size >= 4) {
      bits = Platform.getInt(base, start) | Platform.getInt(base, start + size - 4);
    } else if (size > 0) {
      bits = Platform.getByte(base, start) | Platform.getByte(base, start + size / 2)
          | Platform.getByte(base, start + size - 1);
    }
    return (bits & 0x8080808080808080L) == 0;
  }

  private static UTF8String replaceInvalid(UTF8String text) {
    Object base = text.getBaseObject();
    long at = text.getBaseOffset(), end = at + text.numBytes();
    int size = 0;
    while (at < end && (size = characterSize(base, at, end)) > 0) at += size;
    if (at == end) return text;
    java.io.ByteArrayOutputStream bytes = new java.io.ByteArrayOutputStream(text.numBytes() + 2);
    for (at = text.getBaseOffset(); at < end; at += Math.abs(size)) {
      size = characterSize(base, at, end);
      if (size < 0) bytes.write(new byte[] {(byte) 0xEF, (byte) 0xBF, (byte) 0xBD}, 0, 3);
      for (int i = 0; i < size; i++) bytes.write(Platform.getByte(base, at + i));
    }
    return UTF8String.fromBytes(bytes.toByteArray());
  }

  /** The bytes of the character at `at`, or minus those that one U+FFFD stands for. */
  private static int characterSize(Object base, long at, long end) {
    int first = Platform.getByte(base, at) & 255;
    if (first < 0x80) return 1;
    if (first < 0xC2 || first > 0xF4) return -1;
    // The second byte's range rules out overlong forms, surrogates, and what lies past U+10FFFF.
    int low = first == 0xE0 ? 0xA0 : first == 0xF0 ? 0x90 : 0x80;
    int high = first == 0xED ? 0x9F : first == 0xF4 ? 0x8F : 0xBF;
    int size = first < 0xE0 ? 2 : first < 0xF0 ? 3 : 4;
    for (int i = 1; i < size; i++) {
      int next = at + i < end ? Platform.getByte(base, at + i) & 255 : 0;
      if (next < low || next > high) return -i;
      low = 0x80;
      high = 0xBF;
    }
    return size;
  }
}
