/** These come before mongo-hadoop's classes of the same names on the class path, and take their place. */
package com.mongodb.hadoop;
