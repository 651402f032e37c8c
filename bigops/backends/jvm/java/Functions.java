// How Spark finds and calls a generated class.

import java.util.Locale;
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
    String prefix = Catalog.class.getName().replace("Catalog", "");
    try {
      return (UnboundFunction) Class.forName(prefix + function.name().toLowerCase(Locale.ROOT))
          .newInstance();
    } catch (ReflectiveOperationException error) {
      throw new IllegalStateException(error);
    }
  }
}

/** The base of a generated class, whose static `invoke` Spark calls from its own generated code. */
public abstract class RowFunction implements UnboundFunction, ScalarFunction {
  private DataType[] types;
  private DataType result;

  public String name() { return getClass().getName().replaceAll(".*[.]", ""); }
  public String canonicalName() { return getClass().getName(); }
  public String description() { return "a bigops graph"; }
  public String toString() { return name(); }
  public DataType[] inputTypes() { return types; }

  public DataType resultType() {
    return result != null ? result : (result = DataType.fromJson(Data.text(getClass(), "result")));
  }

  // Spark compares calls to share their work, and to find a plan in its cache.
  public boolean equals(Object other) { return other != null && other.getClass() == getClass(); }
  public int hashCode() { return getClass().getName().hashCode(); }

  public BoundFunction bind(StructType given) {
    types = new DataType[given.length()];
    for (int i = 0; i < types.length; i++) types[i] = given.fields()[i].dataType();
    return this;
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
    java.util.List arguments = JavaConverters.seqAsJavaList((scala.collection.Seq) given);
    if (arguments.size() != count) throw new GraphError(wrongCount.replace("{}", "" + arguments.size()));
    try {
      return substitute(body, arguments);
    } catch (ReflectiveOperationException error) {
      throw new IllegalStateException(error);
    }
  }

  // By reflection, since Scala's Seq is another class in each of Spark's versions.
  private static Object substitute(Object node, java.util.List arguments) throws ReflectiveOperationException {
    if (node instanceof UnresolvedAttribute) {
      return arguments.get(Integer.parseInt(((UnresolvedAttribute) node).name().substring(1)));
    }
    Object old = method(node.getClass(), "children").invoke(node, new Object[0]);
    java.util.List children = new java.util.ArrayList();
    for (Object child : JavaConverters.seqAsJavaList((scala.collection.Seq) old)) {
      children.add(substitute(child, arguments));
    }
    return method(node.getClass(), "withNewChildren").invoke(node, new Object[] {seq(children)});
  }

  private static Object seq(java.util.List items) { return JavaConverters.asScalaBuffer(items).toList(); }

  private static java.lang.reflect.Method method(Class owner, String name) {
    for (java.lang.reflect.Method method : owner.getMethods()) {
      if (method.getName().equals(name)) return method;
    }
    throw new IllegalStateException(name);
  }
}

/** A row has no answer. It carries no stack trace, since there may be millions. */
public class BadRowError extends RuntimeException {
  public BadRowError(String message) { super(message, null, false, false); }
}

public class GraphError extends RuntimeException {
  public GraphError(String message) { super(message, null, false, false); }
}
