// The first class on the driver. It compiles the others with Janino, and passes Python's calls on.

import java.io.File;
import java.io.IOException;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.nio.file.CopyOption;
import java.nio.file.Files;
import java.nio.file.StandardCopyOption;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.zip.ZipEntry;
import java.util.zip.ZipOutputStream;
import org.apache.spark.SparkFiles;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.util.MutableURLClassLoader;
import org.codehaus.janino.SimpleCompiler;

public class Installer {
  private static final String PACKAGE = Installer.class.getName().replace(".Installer", "");

  /** `target` is "addClasses", or "Class.method" for a static method that takes the session first. */
  public Object call(SparkSession session, String target, List given) throws Throwable {
    if (target.equals("addClasses")) {
      addClasses(session, (String) given.get(0), (String) given.get(1));
      return null;
    }
    String[] names = target.split("\\.");
    List arguments = new ArrayList(given);
    arguments.add(0, session);
    for (Method method : findLoader(session).loadClass(PACKAGE + "." + names[0]).getMethods()) {
      try {
        if (method.getName().equals(names[1])) return method.invoke(null, arguments.toArray());
      } catch (InvocationTargetException error) {
        throw error.getCause();
      }
    }
    throw new NoSuchMethodException(target);
  }

  /** The application has one jar of each name. `source` is compiled if that is not there. */
  private void addClasses(SparkSession session, String name, String source) throws Exception {
    File jar = new File(SparkFiles.getRootDirectory(), name + ".jar");
    if (!jar.exists()) {
      SimpleCompiler compiler = new SimpleCompiler();
      compiler.setParentClassLoader(findLoader(session));
      compiler.setTargetVersion(8);
      compiler.cook("package " + PACKAGE + ";\n" + source);
      writeJar(jar, compiler.getBytecodes());
    }
    findLoader(session).addURL(jar.toURI().toURL());
    sendJar(session, jar.toPath().toUri().toASCIIString().replace("'", "%27"));
  }

  protected void sendJar(SparkSession session, String uri) throws Exception {
    // Where sessions are isolated, one that has jars of its own gets only those, and any other the context's.
    if (session.conf().getOption("spark.sql.artifact.isolation.enabled").contains("true")) session.sparkContext().addJar(uri);
    session.sql("ADD JAR '" + uri + "'");
  }

  /** The highest loader that takes jars. Every thread and session sees it, and so does a later application. */
  private static MutableURLClassLoader findLoader(SparkSession session) {
    ClassLoader loader = session.sharedState().jarClassLoader();
    while (loader.getParent() instanceof MutableURLClassLoader) loader = loader.getParent();
    return (MutableURLClassLoader) loader;
  }

  /** A write that fails leaves nothing at `jar`. */
  private static void writeJar(File jar, Map classes) {
    File partial = new File(jar + "." + Thread.currentThread().getId());
    try {
      java.io.ByteArrayOutputStream bytes = new java.io.ByteArrayOutputStream();
      ZipOutputStream archive = new ZipOutputStream(bytes);
      for (Object name : classes.keySet()) {
        ZipEntry entry = new ZipEntry(((String) name).replace('.', '/') + ".class");
        entry.setTime(0);
        archive.putNextEntry(entry);
        archive.write((byte[]) classes.get(name));
      }
      archive.close();
      jar.getParentFile().mkdirs();
      Files.write(partial.toPath(), bytes.toByteArray(), new java.nio.file.OpenOption[0]);
      Files.move(partial.toPath(), jar.toPath(), new CopyOption[] {StandardCopyOption.ATOMIC_MOVE});
    } catch (IOException error) {
      partial.delete();
      throw new BigOpsError("Cannot write a file for the executors in " + jar.getParent() + ": "
          + error.getMessage() + ". Make room there, and try again.");
    }
  }
}

public class BigOpsError extends RuntimeException {
  public BigOpsError(String message) { super(message); }
}
