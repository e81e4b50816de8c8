package dev.shardmill.hadoop.documents;

import com.mongodb.hadoop.io.BSONWritable;
import java.io.IOException;
import java.util.function.BiConsumer;
import java.util.function.Function;
import java.util.function.Supplier;
import org.apache.hadoop.mapred.RecordReader;
import org.bson.BSONObject;

/** A {@link DocumentReader} for the old API. */
public final class OldDocumentReader<K> implements RecordReader<K, BSONWritable> {
    private final DocumentReader<BSONObject, BSONObject> documents;
    private final Supplier<K> newKey;
    private final BiConsumer<K, BSONObject> setKey;

    public OldDocumentReader(Supplier<K> newKey, BiConsumer<K, BSONObject> setKey) {
        documents = new DocumentReader<>(Function.identity(), Function.identity());
        this.newKey = newKey;
        this.setKey = setKey;
    }

    @Override
    public boolean next(K key, BSONWritable value) throws IOException {
        if (!documents.nextKeyValue()) {
            return false;
        }
        setKey.accept(key, documents.getCurrentKey());
        value.setDoc(documents.getCurrentValue());
        return true;
    }

    @Override
    public K createKey() {
        return newKey.get();
    }

    @Override
    public BSONWritable createValue() {
        return new BSONWritable();
    }

    @Override
    public long getPos() {
        return 0;
    }

    @Override
    public float getProgress() {
        return documents.getProgress();
    }

    @Override
    public void close() {}
}
