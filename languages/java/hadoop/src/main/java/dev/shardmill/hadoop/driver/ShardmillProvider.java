package dev.shardmill.hadoop.driver;

import java.lang.reflect.Proxy;
import java.net.InetSocketAddress;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.mapreduce.protocol.ClientProtocol;
import org.apache.hadoop.mapreduce.protocol.ClientProtocolProvider;

/** It comes first on the class path, and takes every job, whatever framework the job names. */
public final class ShardmillProvider extends ClientProtocolProvider {
    @Override
    public ClientProtocol create(Configuration configuration) {
        if (Driver.folder() == null) {
            return null;
        }
        Class<?>[] protocols = {ClientProtocol.class};
        return (ClientProtocol) Proxy.newProxyInstance(getClass().getClassLoader(), protocols, new ClusterClient());
    }

    @Override
    public ClientProtocol create(InetSocketAddress address, Configuration configuration) {
        return create(configuration);
    }

    @Override
    public void close(ClientProtocol client) {}
}
