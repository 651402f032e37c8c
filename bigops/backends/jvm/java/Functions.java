// How Spark finds and calls a generated class.

import java.lang.ref.WeakReference;
import java.util.HashMap;
import java.util.WeakHashMap;
import org.apache.spark.JobArtifactSet;
import org.apache.spark.JobArtifactState;
import org.apache.spark.SparkContext;
import org.apache.spark.api.java.JavaSparkContext;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.connector.catalog.FunctionCatalog;
import org.apache.spark.sql.connector.catalog.Identifier;
import org.apache.spark.sql.connector.catalog.functions.BoundFunction;
import org.apache.spark.sql.connector.catalog.functions.ScalarFunction;
import org.apache.spark.sql.connector.catalog.functions.UnboundFunction;
import org.apache.spark.sql.internal.SQLConf;
import org.apache.spark.sql.types.*;
import org.apache.spark.sql.util.CaseInsensitiveStringMap;

public class Catalog implements FunctionCatalog {
  private String name;

  public void initialize(String name, CaseInsensitiveStringMap options) { this.name = name; }
  public String name() { return name; }
  public Identifier[] listFunctions(String[] namespace) { return new Identifier[0]; }

  public UnboundFunction loadFunction(Identifier function) {
    RowFunction found = Registry.find(function.name().toLowerCase(java.util.Locale.ROOT));
    if (found == null) throw new GraphError("This column is of an earlier Spark application. Make it again.");
    return found;
  }
}

/** The functions of the running application. Each lasts while Python, a session or some plan refers to it. */
public class Registry {
  private static final HashMap FUNCTIONS = new HashMap();
  private static final WeakHashMap KEPT = new WeakHashMap();
  private static SparkContext application;

  public static synchronized void open(SparkSession session) {
    if (application != session.sparkContext()) FUNCTIONS.clear();
    application = session.sparkContext();
    // As a setting's default, the catalog is in every session, and so a UDF works in any.
    String catalog = Catalog.class.getName(), key = "spark.sql.catalog." + catalog.replace(".Catalog", "");
    if (!session.sessionState().conf().isModifiable(key)) SQLConf.buildConf(key).internal().stringConf().createWithDefault(catalog);
  }

  public static synchronized RowFunction find(String name) {
    WeakReference held = (WeakReference) FUNCTIONS.get(name);
    return held == null ? null : (RowFunction) held.get();
  }

  /** `data` is in Base64, or else "file" for the Spark file of that `name`. Spark cleans up the broadcast. */
  public static synchronized RowFunction define(SparkSession session, String name, String kind, String result, String batchRows, String data)
      throws Exception {
    RowFunction made = find(name);
    if (made != null) return made;
    made = (RowFunction) Data.classNamed(kind).newInstance();
    made.name = name;
    made.result = result;
    made.batchRows = Integer.parseInt(batchRows);
    made.content = data.equals("file") ? (Object) new JavaSparkContext(application).broadcast(readFile(name))
        : (Object) java.util.Base64.getDecoder().decode(data);
    for (java.util.Iterator each = FUNCTIONS.values().iterator(); each.hasNext(); ) {
      if (((WeakReference) each.next()).get() == null) each.remove();
    }
    FUNCTIONS.put(name, new WeakReference(made));
    return made;
  }

  /** A Spark Connect client's plans hold only the function's name, so its session must hold the function. */
  public static synchronized void defineForSession(SparkSession session, String name, String kind, String result, String batchRows, String data)
      throws Exception {
    if (!KEPT.containsKey(session)) KEPT.put(session, new java.util.HashSet());
    ((java.util.Set) KEPT.get(session)).add(define(session, name, kind, result, batchRows, data));
  }

  /** The files of a session with artifacts of its own lie in its folder. */
  private static byte[] readFile(String name) throws Exception {
    scala.Option state = JobArtifactSet.getCurrentJobArtifactState();
    String folder = state.isDefined() ? ((JobArtifactState) state.get()).uuid() + "/" : "";
    return java.nio.file.Files.readAllBytes(new java.io.File(org.apache.spark.SparkFiles.getRootDirectory(), folder + name).toPath());
  }
}

/** A generated class with its data. Spark calls its `invoke` from its own generated code. */
public abstract class RowFunction implements UnboundFunction, ScalarFunction, Cloneable {
  public String name, result;
  public Object content;
  public int batchRows;
  private DataType[] types;
  private transient RowFunction unbound;
  private transient DataType resultType;
  private transient WeakHashMap workers;
  private transient Worker latest;

  public String name() { return name; }
  public String canonicalName() { return name; }
  public String description() { return "a bigops graph"; }
  public String toString() { return name; }
  public DataType[] inputTypes() { return types; }
  public DataType resultType() { return resultType != null ? resultType : (resultType = DataType.fromJson(result)); }

  // Spark compares calls to share their work, and to find a plan in its cache.
  public boolean equals(Object other) { return other instanceof RowFunction && ((RowFunction) other).name.equals(name); }
  public int hashCode() { return name.hashCode(); }

  public BoundFunction bind(StructType given) {
    try {
      RowFunction bound = (RowFunction) clone();
      bound.unbound = this;
      bound.types = new DataType[given.length()];
      for (int i = 0; i < given.length(); i++) bound.types[i] = given.fields()[i].dataType();
      return bound;
    } catch (CloneNotSupportedException error) {
      throw new IllegalStateException(error);
    }
  }

  protected abstract Worker newWorker();

  public final Worker createWorker(int rows) {
    Worker made = newWorker();
    made.thread = Thread.currentThread().getId();
    made.data = Data.of(name, content);
    made.types = types;
    made.failures = new BadRowError[made.rows = rows];
    made.setUp();
    return made;
  }

  /** This thread's, for single rows. Each task has a copy of the function, but may have two threads. */
  protected final Worker worker() {
    Worker own = latest;
    return own != null && own.thread == Thread.currentThread().getId() ? own : findWorker();
  }

  private synchronized Worker findWorker() {
    if (workers == null) workers = new WeakHashMap();
    Worker own = (Worker) workers.get(Thread.currentThread());
    if (own == null) workers.put(Thread.currentThread(), own = createWorker(1));
    return latest = own;
  }
}

/** Replaces parts of an expression. */
public abstract class Substitution extends scala.runtime.AbstractFunction1 {
  /** What takes the place of `node`, or null to look at its children. */
  protected abstract Object replace(Expression node);

  public Object apply(Object node) {
    Object found = replace((Expression) node);
    return found != null ? found : (Object) ((org.apache.spark.sql.catalyst.trees.TreeNode) node).mapChildren(this);
  }
}

/** A row has no answer. It carries no stack trace, since there may be millions. */
public class BadRowError extends RuntimeException {
  public BadRowError(String message) { super(message, null, false, false); }
}

public class GraphError extends RuntimeException {
  public GraphError(String message) { super(message, null, false, false); }
}
