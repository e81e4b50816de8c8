package shardmill.spark;

import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.time.Instant;
import java.time.LocalDate;
import java.time.LocalDateTime;
import java.util.Arrays;
import org.apache.spark.sql.catalyst.util.DateTimeUtils;
import org.apache.spark.sql.connector.expressions.Expressions;
import org.apache.spark.sql.sources.*;

/** Spark's filters as JSON. The Rust side decides which of them MongoDB can check. */
final class Filters {
  private static final long DAY_MICROSECONDS = 86_400_000_000L;
  /** The start of 1583. Java's old dates lack ten days of the year before, so Spark has moved a filter on those. */
  private static final long GREGORIAN_MILLISECONDS = Instant.parse("1583-01-01T00:00:00Z").toEpochMilli();

  private Filters() {}

  static ObjectNode json(Filter filter) {
    if (filter instanceof And it) return joined("and", it.left(), it.right());
    if (filter instanceof Or it) return joined("or", it.left(), it.right());
    if (filter instanceof EqualTo it) return test(it.attribute(), "in", it.value());
    if (filter instanceof In it) return test(it.attribute(), "in", it.values());
    if (filter instanceof LessThan it) return test(it.attribute(), "lt", it.value());
    if (filter instanceof LessThanOrEqual it) return test(it.attribute(), "lte", it.value());
    if (filter instanceof GreaterThan it) return test(it.attribute(), "gt", it.value());
    if (filter instanceof GreaterThanOrEqual it) return test(it.attribute(), "gte", it.value());
    if (filter instanceof StringStartsWith it) return test(it.attribute(), "prefix", it.value());
    if (filter instanceof IsNull it) return test(it.attribute(), "null");
    if (filter instanceof IsNotNull it) return test(it.attribute(), "present");
    return node("other");
  }

  private static ObjectNode node(String kind) {
    return Step.JSON.createObjectNode().put("is", kind);
  }

  private static ObjectNode joined(String how, Filter left, Filter right) {
    ObjectNode node = node(how);
    node.putArray("of").add(json(left)).add(json(right));
    return node;
  }

  private static ObjectNode test(String column, String test, Object... values) {
    ObjectNode node = node("test").put("test", test);
    Arrays.stream(Expressions.column(column).fieldNames()).forEach(node.putArray("column")::add);
    ArrayNode literals = node.putArray("values");
    for (Object value : values) {
      if (value == null) literals.addNull();
      else if (value instanceof String it) literals.add(it);
      else if (value instanceof Boolean it) literals.add(it);
      else if (value instanceof Double it && Double.isFinite(it)) literals.add(it);
      else if (value instanceof Long || value instanceof Integer || value instanceof Short || value instanceof Byte)
        literals.add(((Number) value).longValue());
      else if (value instanceof java.util.Date it && it.getTime() < GREGORIAN_MILLISECONDS) return node("other");
      else if (value instanceof java.sql.Timestamp it) literals.add(DateTimeUtils.fromJavaTimestamp(it));
      else if (value instanceof Instant it) literals.add(DateTimeUtils.instantToMicros(it));
      else if (value instanceof LocalDateTime it) literals.add(DateTimeUtils.localDateTimeToMicros(it));
      else if (value instanceof java.sql.Date it) literals.add(DateTimeUtils.fromJavaDate(it) * DAY_MICROSECONDS);
      else if (value instanceof LocalDate it) literals.add(it.toEpochDay() * DAY_MICROSECONDS);
      else return node("other");
    }
    return node;
  }
}
