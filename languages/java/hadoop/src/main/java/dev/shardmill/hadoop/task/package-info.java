/**
 * Runs a worker's tasks, one after another, in one JVM.
 *
 * <p>Each is Hadoop's own {@code MapTask} or {@code ReduceTask}, so job code sees what it would on a
 * cluster. Only their two ends are ours: a map's sorted runs go to the worker, and a reduce's come
 * from it.
 */
package dev.shardmill.hadoop.task;
