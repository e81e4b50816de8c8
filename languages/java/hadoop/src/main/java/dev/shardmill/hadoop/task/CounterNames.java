package dev.shardmill.hadoop.task;

import java.util.Set;
import org.apache.hadoop.mapred.Counters.Counter;
import org.apache.hadoop.mapred.Counters.Group;
import org.apache.hadoop.mapreduce.Counters;
import org.apache.hadoop.mapreduce.FileSystemCounter;
import org.apache.hadoop.mapreduce.TaskCounter;
import org.apache.hadoop.mapreduce.lib.input.FileInputFormatCounter;
import org.apache.hadoop.mapreduce.lib.output.FileOutputFormatCounter;
import org.bson.BsonDocument;
import org.bson.BsonInt64;

/** A receipt calls a counter {@code group.name}. A group may have dots, so those of a name are escaped. */
public final class CounterNames {
    private static final Set<String> ABOUT_FILES = Set.of(
            FileSystemCounter.class.getName(), FileInputFormatCounter.class.getName(), FileOutputFormatCounter.class.getName());

    private CounterNames() {}

    /** Of Hadoop's own counters, only those of records and groups mean the same here. */
    static BsonDocument toBson(org.apache.hadoop.mapred.Counters counters) {
        BsonDocument all = new BsonDocument();
        for (Group group : counters) {
            boolean isHadoops = group.getName().equals(TaskCounter.class.getName());
            for (Counter counter : group) {
                String name = counter.getName();
                boolean isOfRecords = name.matches("(MAP|COMBINE|REDUCE)_.*(RECORDS|GROUPS)") && counter.getValue() > 0;
                if (isHadoops ? isOfRecords : !ABOUT_FILES.contains(group.getName())) {
                    all.put(group.getName() + "." + name.replace("%", "%25").replace(".", "%2E"), new BsonInt64(counter.getValue()));
                }
            }
        }
        return all;
    }

    public static Counters fromBson(BsonDocument all) {
        Counters counters = new Counters();
        all.forEach((joined, value) -> {
            int dot = joined.lastIndexOf('.');
            String name = joined.substring(dot + 1).replace("%2E", ".").replace("%25", "%");
            counters.findCounter(joined.substring(0, dot), name).setValue(value.asNumber().longValue());
        });
        return counters;
    }
}
