package dev.shardmill.hadoop.documents;

import com.mongodb.MongoClientURI;
import com.mongodb.hadoop.input.MongoInputSplit;
import java.io.DataInput;
import java.io.DataOutput;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.io.Text;
import org.bson.BsonArray;
import org.bson.BsonDocument;
import org.bson.BsonString;
import org.bson.BsonValue;

/** Stands for one whole input. A mapper of several inputs asks it which one it has. */
public final class CollectionSplit extends MongoInputSplit {
    private static final String URI = "mongo.input.uri";
    private static final String KEY = "mongo.input.key";
    private static final String BETWEEN_PLACES = "[\\s,]*(?=(?:mongodb(?:\\+srv)?|cassandra|shardmill|s3)://)|\\R";

    private String place;

    public static List<CollectionSplit> all(Configuration job) {
        List<CollectionSplit> splits = new ArrayList<>();
        String key = job.get(KEY, "_id");
        if (job.get(URI) != null) {
            add(job.get(URI), key, splits);
            return splits;
        }
        for (BsonValue listed : BsonArray.parse(job.get("mongo.input.multi_uri.json", "[]"))) {
            BsonDocument input = listed.asDocument();
            add(input.getString(URI).getValue(), input.getString(KEY, new BsonString(key)).getValue(), splits);
        }
        return splits;
    }

    private static void add(String places, String key, List<CollectionSplit> splits) {
        for (String place : places.split(BETWEEN_PLACES)) {
            if (!place.isBlank()) {
                CollectionSplit split = new CollectionSplit();
                split.place = place.strip();
                split.setKeyField(key);
                splits.add(split);
            }
        }
    }

    @Override
    public MongoClientURI getInputURI() {
        return new MongoClientURI(place.replaceFirst("^(cassandra|shardmill):", "mongodb:"));
    }

    @Override
    public String[] getLocations() {
        return new String[0];
    }

    @Override
    public void write(DataOutput out) throws IOException {
        Text.writeString(out, place);
        Text.writeString(out, getKeyField());
    }

    @Override
    public void readFields(DataInput in) throws IOException {
        place = Text.readString(in);
        setKeyField(Text.readString(in));
    }

    /** The URI may hold a password. */
    @Override
    public String toString() {
        return "a collection";
    }
}
