<?xml version="1.0"?>
<!-- The same means, configured as for mongo-hadoop. Give the cluster with -D mongos=$MONGOS -->
<configuration>
  <property>
    <name>mongo.input.uri</name>
    <value>${mongos}/${database}.yields</value>
  </property>
  <property>
    <name>database</name>
    <value>demo</value>
  </property>
  <property>
    <name>mongo.input.query</name>
    <value>{_id: {$gte: ISODate('2000-01-01')}}</value>
  </property>
  <property>
    <name>mongo.job.mapper</name>
    <value>com.mongodb.hadoop.examples.treasury.TreasuryYieldMapper</value>
  </property>
  <property>
    <name>mongo.job.reducer</name>
    <value>com.mongodb.hadoop.examples.treasury.TreasuryYieldReducer</value>
  </property>
</configuration>
