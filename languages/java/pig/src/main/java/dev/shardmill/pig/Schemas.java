package dev.shardmill.pig;

import java.io.IOException;
import org.apache.pig.data.DataType;
import org.apache.pig.impl.logicalLayer.schema.Schema;
import org.apache.pig.impl.logicalLayer.schema.Schema.FieldSchema;
import org.bson.BsonArray;
import org.bson.BsonDocument;
import org.bson.BsonString;
import org.bson.BsonValue;

/** A field is {@code {name, type, fields}}. The fields of a bag are those of its tuples. */
final class Schemas {
    private Schemas() {}

    static Schema fromBson(BsonArray fields) throws IOException {
        Schema schema = new Schema();
        for (BsonValue value : fields) {
            BsonDocument field = value.asDocument();
            byte type = DataType.findTypeByName(field.getString("type").getValue());
            Schema inner = field.get("fields") instanceof BsonArray known ? fromBson(known) : null;
            if (type == DataType.BAG && inner != null) {
                inner = new Schema(new FieldSchema(null, inner, DataType.TUPLE));
            }
            schema.add(new FieldSchema(field.get("name") instanceof BsonString name ? name.getValue() : null, inner, type));
        }
        return schema;
    }

    static BsonArray toBson(Schema schema) {
        return new BsonArray(schema.getFields().stream().map(Schemas::toBson).toList());
    }

    static BsonDocument toBson(FieldSchema field) {
        BsonDocument described = new BsonDocument("type", new BsonString(DataType.findTypeName(field.type)));
        if (field.alias != null) {
            described.put("name", new BsonString(field.alias));
        }
        Schema inner = fieldsOf(field);
        if (inner != null && inner.size() > 0) {
            described.put("fields", toBson(inner));
        }
        return described;
    }

    /** Functions declare a bag both with and without the tuple around its fields. */
    static Schema fieldsOf(FieldSchema field) {
        Schema inner = field == null ? null : field.schema;
        boolean isWrapped = inner != null && field.type == DataType.BAG
                && inner.size() == 1 && inner.getFields().get(0).type == DataType.TUPLE;
        return isWrapped ? inner.getFields().get(0).schema : inner;
    }
}
