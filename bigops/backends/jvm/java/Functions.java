// How Spark finds and calls a generated class.

import java.lang.ref.WeakReference;
import java.util.HashMap;
import java.util.WeakHashMap;
import org.apache.spark.api.java.JavaSparkContext;
import org.apache.spark.sql.catalyst.analysis.UnresolvedAttribute;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.connector.catalog.FunctionCatalog;
import org.apache.spark.sql.connector.catalog.Identifier;
import org.apache.spark.sql.connector.catalog.functions.BoundFunction;
import org.apache.spark.sql.connector.catalog.functions.ScalarFunction;
import org.apache.spark.sql.connector.catalog.functions.UnboundFunction;
import org.apache.spark.sql.types.*;
import org.apache.spark.sql.util.CaseInsensitiveStringMap;
import scala.collection.JavaConverters;

public class Catalog implements FunctionCatalog {
  private String name;

  public void initialize(String name, CaseInsensitiveStringMap options) { this.name = name; }
  public String name() { return name; }
  public Identifier[] listFunctions(String[] namespace) { return new Identifier[0]; }

  public UnboundFunction loadFunction(Identifier function) {
    RowFunction found = Registry.current.find(function.name().toLowerCase(java.util.Locale.ROOT));
    if (found == null) throw new GraphError("This column is of an earlier Spark application. Make it again.");
    return found;
  }
}

/** The functions of the running application. Each lasts while Python or some plan refers to it. */
public class Registry {
  static volatile Registry current;
  private final HashMap functions = new HashMap();

  public Registry() { current = this; }

  public synchronized RowFunction find(String name) {
    WeakReference held = (WeakReference) functions.get(name);
    return held == null ? null : (RowFunction) held.get();
  }

  /** `content` is the data, or the path of a file that holds it. Spark cleans up the broadcast. */
  public RowFunction define(JavaSparkContext context, String name, String kind, String result, int batchRows, Object content)
      throws Exception {
    RowFunction made = (RowFunction) Data.classNamed(kind).newInstance();
    made.name = name;
    made.result = result;
    made.batchRows = batchRows;
    made.content = content instanceof byte[] ? content
        : (Object) context.broadcast(java.nio.file.Files.readAllBytes(new java.io.File((String) content).toPath()));
    synchronized (this) {
      for (java.util.Iterator each = functions.values().iterator(); each.hasNext(); ) {
        if (((WeakReference) each.next()).get() == null) each.remove();
      }
      functions.put(name, new WeakReference(made));
    }
    return made;
  }

  public Object alias(Expression body, int count, String wrongCount) { return new SqlAlias(body, count, wrongCount); }

  public void addBatchStrategy(Object experimental) throws Exception {
    Data.classNamed("BatchStrategy").getConstructors()[0].newInstance(new Object[] {experimental});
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

/** Makes `name(a, b)` in SQL stand for `body`, with `a` and `b` in place of its columns c0 and c1. */
public class SqlAlias extends scala.runtime.AbstractFunction1 {
  private final Expression body;
  private final int count;
  private final String wrongCount;

  public SqlAlias(Expression body, int count, String wrongCount) {
    this.body = body;
    this.count = count;
    this.wrongCount = wrongCount;
  }

  public Object apply(Object given) {
    final java.util.List arguments = JavaConverters.seqAsJavaList((scala.collection.Seq) given);
    if (arguments.size() != count) throw new GraphError(wrongCount.replace("{}", "" + arguments.size()));
    return new Substitution() {
      protected Object replace(Expression node) {
        if (!(node instanceof UnresolvedAttribute)) return null;
        return arguments.get(Integer.parseInt(((UnresolvedAttribute) node).name().substring(1)));
      }
    }.apply(body);
  }
}

/** A row has no answer. It carries no stack trace, since there may be millions. */
public class BadRowError extends RuntimeException {
  public BadRowError(String message) { super(message, null, false, false); }
}

public class GraphError extends RuntimeException {
  public GraphError(String message) { super(message, null, false, false); }
}
