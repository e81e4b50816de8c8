/**
 * Runs a jar's own main, and hands each job that it submits to the {@code shardmill} that started it.
 *
 * <p>Hadoop's client asks a {@link dev.shardmill.hadoop.driver.ShardmillProvider} for a cluster. It
 * then does all that it always does, up to the splits, and calls {@code submitJob}.
 */
package dev.shardmill.hadoop.driver;
