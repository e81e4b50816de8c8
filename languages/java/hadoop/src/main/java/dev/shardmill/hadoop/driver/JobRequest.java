package dev.shardmill.hadoop.driver;

import com.mongodb.hadoop.io.MongoUpdateWritable;
import dev.shardmill.hadoop.documents.DocumentInput;
import dev.shardmill.hadoop.documents.DocumentOutput;
import java.io.IOException;
import java.io.InputStream;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.Map;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.mapred.JobConf;
import org.apache.hadoop.mapred.JobContextImpl;
import org.apache.hadoop.mapreduce.JobContext;
import org.apache.hadoop.mapreduce.JobID;
import org.apache.hadoop.mapreduce.split.JobSplit.TaskSplitMetaInfo;
import org.apache.hadoop.mapreduce.split.SplitMetaInfoReader;
import org.apache.hadoop.util.ReflectionUtils;
import org.bson.BsonArray;
import org.bson.BsonBoolean;
import org.bson.BsonDocument;
import org.bson.BsonInt32;
import org.bson.BsonInt64;
import org.bson.BsonString;

/** Describes a submitted job to Shardmill. {@code submission.rs} reads it. */
final class JobRequest {
    private final JobID id;
    private final JobConf job;
    private final Path folder;
    private final JobContext context;
    private final Object input;
    private final Object output;

    JobRequest(JobID id, JobConf job, Path folder) throws ClassNotFoundException, IOException {
        this.id = id;
        this.job = job;
        this.folder = folder;
        // It has the jar and any -libjars.
        job.setClassLoader(Thread.currentThread().getContextClassLoader());
        context = new JobContextImpl(job, id);
        input = job.getUseNewMapper() ? ReflectionUtils.newInstance(context.getInputFormatClass(), job) : job.getInputFormat();
        output = OutputCommit.usesNewApi(job)
                ? ReflectionUtils.newInstance(context.getOutputFormatClass(), job)
                : job.getOutputFormat();
    }

    boolean writesDocuments() {
        return output instanceof DocumentOutput;
    }

    BsonDocument toBson() throws ClassNotFoundException, IOException {
        BsonDocument settings = new BsonDocument();
        BsonDocument request = new BsonDocument("id", new BsonString(id.toString()))
                .append("number", new BsonInt32(id.getId()))
                .append("configuration", changedProperties())
                .append("files", new ShippedFiles(job, folder).toBson())
                .append("reducers", new BsonInt32(job.getNumReduceTasks()))
                .append("writes_documents", BsonBoolean.valueOf(writesDocuments()))
                .append("settings", settings);
        if (input instanceof DocumentInput documents) {
            refuseOwnSplits();
            documents.settings(job).forEach((name, value) -> settings.put(name, new BsonString(value)));
        } else if (job.get("mapreduce.input.multipleinputs.dir.formats", "").contains("com.mongodb.hadoop.")) {
            throw new IOException("MultipleInputs cannot hold mongo-hadoop's formats; list the collections in mongo.input.multi_uri.json");
        } else {
            request.put("splits", splits());
        }
        if (output instanceof DocumentOutput documents) {
            if (!job.getTrimmed("mapreduce.multipleoutputs", "").isEmpty() || job.get("mo.namedOutputs") != null) {
                throw new IOException("MultipleOutputs needs one of Hadoop's own output formats, not mongo-hadoop's");
            }
            documents.settings(job).forEach((name, value) -> settings.put(name, new BsonString(value)));
            if (job.get("mongo.output.mode") == null && makesUpdates()) {
                settings.put("mongo.output.mode", new BsonString("update"));
            }
        }
        return request;
    }

    /** Workers have Hadoop's defaults themselves. */
    private BsonDocument changedProperties() {
        Configuration defaults = new Configuration(false);
        Arrays.asList("core-default.xml", "mapred-default.xml", "yarn-default.xml").forEach(defaults::addResource);
        BsonDocument changed = new BsonDocument();
        for (Map.Entry<String, String> property : job) {
            if (!property.getValue().equals(defaults.getRaw(property.getKey()))) {
                changed.put(property.getKey(), new BsonString(job.get(property.getKey(), property.getValue())));
            }
        }
        return changed;
    }

    private BsonArray splits() throws IOException {
        BsonArray splits = new BsonArray();
        for (TaskSplitMetaInfo split : SplitMetaInfoReader.readSplitMetaInfo(id, folder.getFileSystem(job), job, folder)) {
            BsonArray hosts = new BsonArray(Arrays.stream(split.getLocations()).map(BsonString::new).toList());
            splits.add(new BsonDocument("bytes", new BsonInt64(Math.max(split.getInputDataLength(), 0))).append("hosts", hosts));
        }
        return splits;
    }

    /** Shardmill cuts a collection itself, so the splits of a subclass would be ignored. */
    private void refuseOwnSplits() throws IOException {
        boolean hasOwn = Arrays.stream(input.getClass().getMethods())
                .filter(method -> method.getName().equals("getSplits"))
                .anyMatch(method -> method.getDeclaringClass().getClassLoader() != DocumentInput.class.getClassLoader());
        if (hasOwn) {
            throw new IOException(input.getClass().getName() + " makes splits of its own; choose documents with mongo.input.query instead");
        }
    }

    /** Hadoop never checks the declared class of results, so many jobs that make updates do not declare it. */
    private boolean makesUpdates() throws ClassNotFoundException, IOException {
        Class<?> last;
        if (job.getNumReduceTasks() == 0) {
            last = job.getUseNewMapper() ? context.getMapperClass() : job.getMapperClass();
        } else {
            last = job.getUseNewReducer() ? context.getReducerClass() : job.getReducerClass();
        }
        boolean makesUpdates = job.getOutputValueClass() == MongoUpdateWritable.class;
        for (Class<?> kind = last; kind != null; kind = kind.getSuperclass()) {
            try (InputStream code = kind.getResourceAsStream("/" + kind.getName().replace('.', '/') + ".class")) {
                makesUpdates |= code != null && new String(code.readAllBytes(), StandardCharsets.ISO_8859_1).contains("MongoUpdateWritable");
            }
        }
        return makesUpdates;
    }
}
