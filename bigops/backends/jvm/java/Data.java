// The constants of a generated class, which travel apart from it. `data.py` writes them.

import java.lang.ref.SoftReference;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.LinkedHashMap;
import org.apache.spark.broadcast.Broadcast;
import org.apache.spark.unsafe.types.UTF8String;

public class Data {
  // The latest are kept for later tasks, and give their memory back when it runs short.
  private static final int MOST_KEPT = 32;
  private static final LinkedHashMap KEPT = new LinkedHashMap(MOST_KEPT, 0.75f, true);

  /** `content` is the bytes, or a broadcast of them. */
  public static Object[] of(String name, Object content) {
    Object[] items = find(name, null);
    return items != null ? items : find(name, content instanceof Broadcast ? ((Broadcast) content).value() : content);
  }

  private static synchronized Object[] find(String name, Object bytes) {
    SoftReference held = (SoftReference) KEPT.get(name);
    Object[] items = held == null ? null : (Object[]) held.get();
    if (items == null && bytes != null) {
      items = (Object[]) next(ByteBuffer.wrap((byte[]) bytes).order(ByteOrder.LITTLE_ENDIAN));
      KEPT.put(name, new SoftReference(items));
      if (KEPT.size() > MOST_KEPT) KEPT.remove(KEPT.keySet().iterator().next());
    }
    return items;
  }

  public static Class classNamed(String name) throws ClassNotFoundException {
    return Class.forName(Data.class.getName().replace("Data", name));
  }

  /** An instance of a class on the Vector API, or null where this Java lacks that. */
  public static Object createIfCompiled(String name, Object[] arguments) {
    try {
      return classNamed(name).getConstructors()[0].newInstance(arguments);
    } catch (ReflectiveOperationException absent) {
      return null;
    } catch (LinkageError switchedOff) {
      return null;
    }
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
    try {
      return classNamed(((String[]) items[0])[0]).getMethod("of", new Class[] {Object[].class})
          .invoke(null, new Object[] {items[1]});
    } catch (ReflectiveOperationException error) {
      throw new IllegalStateException(error);
    }
  }
}
