<configuration>
  <!-- Asking costs nothing here, and a chain of jobs would wait seconds for each. -->
  <property><name>mapreduce.client.completion.pollinterval</name><value>10</value></property>
  <property><name>mapreduce.client.progressmonitor.pollinterval</name><value>10</value></property>
  <!-- Each library is sent under its own hash. -->
  <property><name>mapreduce.client.libjars.wildcard</name><value>false</value></property>
</configuration>
