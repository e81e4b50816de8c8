package shardmill.spark;

import java.util.Map;
import org.apache.spark.sql.connector.catalog.Table;
import org.apache.spark.sql.connector.catalog.TableProvider;
import org.apache.spark.sql.connector.expressions.Transform;
import org.apache.spark.sql.sources.DataSourceRegister;
import org.apache.spark.sql.types.DataType;
import org.apache.spark.sql.types.StructType;
import org.apache.spark.sql.util.CaseInsensitiveStringMap;

/** The format {@code shardmill}. */
public final class Source implements TableProvider, DataSourceRegister {
  @Override
  public String shortName() {
    return "shardmill";
  }

  @Override
  public boolean supportsExternalMetadata() {
    return true;
  }

  @Override
  public StructType inferSchema(CaseInsensitiveStringMap options) {
    try (Step step = new Step(Spec.of(options, new StructType()).request("infer"))) {
      return (StructType) DataType.fromJson(step.receive().toString());
    }
  }

  @Override
  public Table getTable(StructType schema, Transform[] partitioning, Map<String, String> properties) {
    StructType columns = schema.isEmpty() ? inferSchema(new CaseInsensitiveStringMap(properties)) : schema;
    return new MongoTable(Spec.of(properties, columns.asNullable()));
  }
}
