package dev.shardmill.hadoop.driver;

import com.mongodb.hadoop.MongoInputFormat;
import com.mongodb.hadoop.MongoOutputFormat;
import java.io.IOException;
import java.nio.file.Files;
import java.util.Map;
import org.apache.hadoop.mapred.JobConf;
import org.apache.hadoop.mapreduce.Job;
import org.apache.hadoop.util.GenericOptionsParser;
import org.bson.RawBsonDocument;

/**
 * The main class of {@code shardmill run} for a job whose settings name classes. It does what
 * mongo-hadoop's {@code MongoTool} does, for either API. Its arguments are Hadoop's generic options.
 */
public final class ConfiguredJob {
    /** For each of mongo-hadoop's keys, that of the new API and that of the old. */
    private static final Map<String, String[]> KEYS = Map.ofEntries(
            entry("mongo.job.mapper", "mapreduce.job.map.class", "mapred.mapper.class"),
            entry("mongo.job.combiner", "mapreduce.job.combine.class", "mapred.combiner.class"),
            entry("mongo.job.reducer", "mapreduce.job.reduce.class", "mapred.reducer.class"),
            entry("mongo.job.partitioner", "mapreduce.job.partitioner.class", "mapred.partitioner.class"),
            entry("mongo.job.input.format", "mapreduce.job.inputformat.class", "mapred.input.format.class"),
            entry("mongo.job.output.format", "mapreduce.job.outputformat.class", "mapred.output.format.class"),
            entry("mongo.job.sort_comparator", "mapreduce.job.output.key.comparator.class"),
            entry("mongo.job.mapper.output.key", "mapreduce.map.output.key.class"),
            entry("mongo.job.mapper.output.value", "mapreduce.map.output.value.class"),
            entry("mongo.job.output.key", "mapreduce.job.output.key.class"),
            entry("mongo.job.output.value", "mapreduce.job.output.value.class"));

    private ConfiguredJob() {}

    private static Map.Entry<String, String[]> entry(String key, String... names) {
        return Map.entry(key, names);
    }

    public static void main(String[] options) throws IOException, InterruptedException, ClassNotFoundException {
        Driver.setUp();
        JobConf job = new JobConf();
        new RawBsonDocument(Files.readAllBytes(Driver.folder().resolve("settings.bson")))
                .forEach((name, value) -> job.set(name, value.asString().getValue()));
        new GenericOptionsParser(job, options);

        boolean isOld = isOld(job, "mongo.job.mapper", org.apache.hadoop.mapred.Mapper.class)
                || isOld(job, "mongo.job.reducer", org.apache.hadoop.mapred.Reducer.class);
        String packageName = MongoInputFormat.class.getPackageName() + (isOld ? ".mapred." : ".");
        if (job.get("mongo.input.uri", job.get("mongo.input.multi_uri.json")) != null) {
            useUnlessClass(job, "mongo.job.input.format", packageName + MongoInputFormat.class.getSimpleName());
        }
        if (job.get("mapreduce.output.fileoutputformat.outputdir", "").isEmpty() || job.get("mongo.output.uri") != null) {
            useUnlessClass(job, "mongo.job.output.format", packageName + MongoOutputFormat.class.getSimpleName());
        }
        KEYS.forEach((key, names) -> {
            if (!job.getTrimmed(key, "").isEmpty()) {
                job.set(names[isOld ? names.length - 1 : 0], job.getTrimmed(key));
            }
        });
        job.setBoolean("mongo.output.uri.optional", true);
        job.setUseNewMapper(!isOld);
        job.setUseNewReducer(!isOld);
        System.exit(Job.getInstance(job).waitForCompletion(false) ? 0 : 1);
    }

    private static boolean isOld(JobConf job, String key, Class<?> oldInterface) throws ClassNotFoundException {
        String name = job.getTrimmed(key, "");
        return name.isEmpty() ? job.get(KEYS.get(key)[1]) != null : oldInterface.isAssignableFrom(job.getClassByName(name));
    }

    /** A format that is only a word, such as {@code json}, is left for Shardmill. */
    private static void useUnlessClass(JobConf job, String key, String format) {
        String given = job.getTrimmed(key, "");
        if (!given.contains(".")) {
            job.set(key + ".word", given);
            job.set(key, format);
        }
    }
}
