/**
 * What stands behind mongo-hadoop's formats. Their documents come from the worker and go back to it,
 * so they have Shardmill's splits, locality and staging.
 */
package dev.shardmill.hadoop.documents;
