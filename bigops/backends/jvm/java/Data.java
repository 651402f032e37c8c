// The constants of a generated class, which lie beside it in its jar. `data.py` writes them.

import java.io.IOException;
import java.lang.ref.SoftReference;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.charset.StandardCharsets;
import java.util.HashMap;
import org.apache.spark.unsafe.types.UTF8String;

public class Data {
  // Held softly, so that graphs which no longer run give their memory back.
  private static final HashMap LOADED = new HashMap();

  public static synchronized Object[] of(Class owner) {
    SoftReference held = (SoftReference) LOADED.get(owner);
    Object[] items = held == null ? null : (Object[]) held.get();
    if (items == null) {
      items = (Object[]) next(ByteBuffer.wrap(bytes(owner, "data")).order(ByteOrder.LITTLE_ENDIAN));
      LOADED.put(owner, new SoftReference(items));
    }
    return items;
  }

  public static String text(Class owner, String suffix) {
    return new String(bytes(owner, suffix), StandardCharsets.UTF_8);
  }

  private static byte[] bytes(Class owner, String suffix) {
    String name = owner.getName().replace('.', '/') + "." + suffix;
    IOException failure = new java.io.FileNotFoundException(name);
    try {
      // The driver still lists the jars of earlier applications, whose files may have gone.
      java.util.Enumeration copies = owner.getClassLoader().getResources(name);
      while (copies.hasMoreElements()) {
        try {
          return org.apache.commons.io.IOUtils.toByteArray((java.net.URL) copies.nextElement());
        } catch (IOException error) {
          failure = error;
        }
      }
    } catch (IOException error) {
      failure = error;
    }
    throw new IllegalStateException(failure);
  }

  private static Object next(ByteBuffer from) {
    int kind = from.get(), count = from.getInt();
    switch (kind) {
      //each $T $Name $code $width: short Short 'h' 2, int Int 'i' 4, long Long 'l' 8, float Float 'f' 4, double Double 'd' 8
      case $code: {
        $T[] items = new $T[count];
        from.as$NameBuffer().get(items);
        ((java.nio.Buffer) from).position(from.position() + $width * count);
        return items;
      }
      //end
      case 'b': {
        byte[] items = new byte[count];
        from.get(items);
        return items;
      }
      case 'z': {
        boolean[] items = new boolean[count];
        for (int i = 0; i < count; i++) items[i] = from.get() != 0;
        return items;
      }
      //each $T $code $made: UTF8String 'u' UTF8String.fromBytes(text), String 's' UTF8String.fromBytes(text).toString()
      case $code: {
        $T[] items = new $T[count];
        for (int i = 0; i < count; i++) {
          byte[] text = (byte[]) next(from);
          items[i] = $made;
        }
        return items;
      }
      //end
      default: {
        Object[] items = kind == 'y' ? (Object[]) new byte[count][] : new Object[count];
        for (int i = 0; i < count; i++) items[i] = next(from);
        return kind == 'o' ? built(items) : (Object) items;
      }
    }
  }

  /** The first item names a class of this package, whose static `of` takes the second. */
  private static Object built(Object[] items) {
    String name = Data.class.getName().replace("Data", ((String[]) items[0])[0]);
    try {
      return Class.forName(name).getMethod("of", new Class[] {Object[].class})
          .invoke(null, new Object[] {items[1]});
    } catch (ReflectiveOperationException error) {
      throw new IllegalStateException(error);
    }
  }
}
