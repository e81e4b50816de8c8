<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>dev.shardmill</groupId>
  <artifactId>shardmill-java</artifactId>
  <version>0.1.0</version>
  <packaging>pom</packaging>
  <description>For editors and Maven. The shardmill binary carries both modules, and compiles them itself.</description>
  <modules>
    <module>hadoop</module>
    <module>pig</module>
  </modules>
</project>
