package shardmill.spark;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.util.Arrays;
import org.apache.spark.sql.connector.read.Batch;
import org.apache.spark.sql.connector.read.InputPartition;
import org.apache.spark.sql.connector.read.PartitionReaderFactory;
import org.apache.spark.sql.connector.read.Scan;
import org.apache.spark.sql.connector.read.SupportsPushDownFilters;
import org.apache.spark.sql.connector.read.SupportsPushDownRequiredColumns;
import org.apache.spark.sql.sources.Filter;
import org.apache.spark.sql.types.StructField;
import org.apache.spark.sql.types.StructType;
import org.slf4j.LoggerFactory;

/** The driver's side of a read: a partition for each split, with the hosts on which it is local. */
final class Reading implements SupportsPushDownFilters, SupportsPushDownRequiredColumns, Scan, Batch {
  record Partition(String packed, String[] preferredLocations) implements InputPartition {}

  private final Spec spec;
  private StructType columns;
  private Filter[] filters = {};
  private String description;
  private InputPartition[] partitions;

  Reading(Spec spec) {
    this.spec = spec;
    columns = spec.schema();
  }

  /** MongoDB's filter may match more than Spark's, so Spark keeps them all. */
  @Override
  public Filter[] pushFilters(Filter[] offered) {
    filters = offered;
    return offered;
  }

  @Override
  public Filter[] pushedFilters() {
    return new Filter[0];
  }

  @Override
  public void pruneColumns(StructType required) {
    columns = new StructType(Arrays.stream(required.fieldNames()).map(spec.schema()::apply).toArray(StructField[]::new));
  }

  @Override
  public Scan build() {
    return this;
  }

  @Override
  public StructType readSchema() {
    return columns;
  }

  @Override
  public Batch toBatch() {
    return this;
  }

  @Override
  public String description() {
    planInputPartitions();
    return description;
  }

  @Override
  public synchronized InputPartition[] planInputPartitions() {
    if (partitions != null) {
      return partitions;
    }
    ObjectNode request = spec.request("plan").set("columns", Step.JSON.valueToTree(columns.fieldNames()));
    ArrayNode conditions = request.putArray("filters");
    Arrays.stream(filters).map(Filters::json).forEach(conditions::add);
    try (Step step = new Step(request)) {
      JsonNode plan = step.receive();
      plan.get("warnings").forEach(warning -> LoggerFactory.getLogger(Reading.class).warn(warning.asText()));
      InputPartition[] planned = new InputPartition[plan.get("partitions").asInt()];
      for (int index = 0; index < planned.length; index++) {
        JsonNode next = step.receive();
        planned[index] = new Partition(next.get("partition").asText(), Step.JSON.convertValue(next.get("hosts"), String[].class));
      }
      description = plan.get("description").asText();
      partitions = planned;
      return partitions;
    }
  }

  @Override
  public PartitionReaderFactory createReaderFactory() {
    return new Reader.Factory(spec, columns.fieldNames());
  }
}
