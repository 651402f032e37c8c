// How Spark finds and calls a generated class.

import java.util.Locale;
import org.apache.spark.sql.catalyst.expressions.CreateNamedStruct;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.catalyst.expressions.Literal;
import org.apache.spark.sql.catalyst.expressions.TypeOf;
import org.apache.spark.sql.connector.catalog.FunctionCatalog;
import org.apache.spark.sql.connector.catalog.Identifier;
import org.apache.spark.sql.connector.catalog.functions.BoundFunction;
import org.apache.spark.sql.connector.catalog.functions.ScalarFunction;
import org.apache.spark.sql.connector.catalog.functions.UnboundFunction;
import org.apache.spark.sql.types.*;
import org.apache.spark.sql.util.CaseInsensitiveStringMap;
import org.apache.spark.unsafe.types.UTF8String;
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

/** Makes `name(a, b)` in SQL stand for `call(struct(a, b), typeof(struct(a, b)))`. */
public class SqlAlias extends scala.runtime.AbstractFunction1 {
  private final Expression call;

  public SqlAlias(Expression call) { this.call = call; }

  public Object apply(Object arguments) {
    java.util.List fields = new java.util.ArrayList();
    for (Object argument : JavaConverters.seqAsJavaList((scala.collection.Seq) arguments)) {
      fields.add(new Literal(UTF8String.fromString("c" + fields.size()), DataTypes.StringType));
      fields.add(argument);
    }
    // By reflection, since Scala's Seq is another class in each of Spark's versions.
    try {
      Object row = CreateNamedStruct.class.getConstructors()[0].newInstance(new Object[] {seq(fields)});
      Object both = seq(java.util.Arrays.asList(new Object[] {row, new TypeOf((Expression) row)}));
      return method(call.getClass(), "withNewChildren").invoke(call, new Object[] {both});
    } catch (ReflectiveOperationException error) {
      throw new IllegalStateException(error);
    }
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
