"""Debian's ActiveMQ on its JDBC store, with a pool of connections and the lease locker."""

import subprocess

from tests.support.brokers import HOST, free_port, wait_until
from tests.support.databases import PASSWORD

HOME = "/usr/share/activemq"
DRIVER = "/usr/share/java/postgresql.jar"
START_TIMEOUT = 120
RENEWAL_SECONDS = 5
LEASE_SECONDS = 10

CONFIG = """\
<beans xmlns="http://www.springframework.org/schema/beans"
       xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"
       xsi:schemaLocation="http://www.springframework.org/schema/beans
           http://www.springframework.org/schema/beans/spring-beans-2.0.xsd
           http://activemq.apache.org/schema/core
           http://activemq.apache.org/schema/core/activemq-core.xsd">
  <bean id="database" class="org.apache.commons.dbcp.BasicDataSource" destroy-method="close">
    <property name="driverClassName" value="org.postgresql.Driver"/>
    <property name="url" value="jdbc:postgresql://{host}:{database_port}/broker"/>
    <property name="username" value="broker"/>
    <property name="password" value="{password}"/>
    <property name="maxActive" value="32"/>
    <property name="maxIdle" value="32"/>
    <property name="poolPreparedStatements" value="true"/>
  </bean>
  <broker xmlns="http://activemq.apache.org/schema/core" brokerName="{name}" useJmx="false"
          advisorySupport="false" dataDirectory="{directory}/data">
    <destinationPolicy><policyMap><policyEntries>
      <policyEntry queue=">" optimizedDispatch="true"/>
    </policyEntries></policyMap></destinationPolicy>
    <persistenceAdapter>
      <jdbcPersistenceAdapter dataSource="#database" lockKeepAlivePeriod="{renewal_ms}">
        <locker><lease-database-locker lockAcquireSleepInterval="{lease_ms}"/></locker>
      </jdbcPersistenceAdapter>
    </persistenceAdapter>
    <transportConnectors>
      <transportConnector name="stomp" uri="stomp://{host}:{port}?transport.tcpNoDelay=true"/>
    </transportConnectors>
  </broker>
</beans>
"""
LOGGING = """\
log4j.rootLogger=INFO, console
log4j.appender.console=org.apache.log4j.ConsoleAppender
log4j.appender.console.layout=org.apache.log4j.SimpleLayout
"""


class JdbcActiveMq:
    """One broker of a pair. It is killed at the end of the `with`."""

    def __init__(self, directory, database):
        self.stomp_port = free_port()
        self._directory = directory
        self._process = None
        config = CONFIG.format(
            name=f"peer{self.stomp_port}",
            directory=directory,
            host=HOST,
            port=self.stomp_port,
            database_port=database.port,
            password=PASSWORD,
            renewal_ms=RENEWAL_SECONDS * 1000,
            lease_ms=LEASE_SECONDS * 1000,
        )
        (directory / "activemq.xml").write_text(config)
        (directory / "log4j.properties").write_text(LOGGING)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self, role):
        directory, log = self._directory, self._directory / "peer.log"
        with log.open("wb") as output:
            self._process = subprocess.Popen(
                [
                    *("java", "-Xmx1g", "-XX:+UseParallelGC", "-Djava.net.preferIPv4Stack=true"),
                    f"-Dlog4j.configuration=file:{directory}/log4j.properties",
                    f"-Dactivemq.home={HOME}",
                    f"-Dactivemq.classpath={DRIVER}",
                    *(f"-Dactivemq.{name}={directory}" for name in ("base", "conf", "data")),
                    *("-jar", f"{HOME}/bin/activemq.jar", "start"),
                    f"xbean:file:{directory}/activemq.xml",
                ],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        sign = {"master": "Connector stomp started", "standby": "attempting to acquire"}[role]

        def started():
            assert self._process.poll() is None, log.read_text()[-3000:]
            return sign in log.read_text()

        wait_until(started, f"ActiveMQ to start as the {role}", START_TIMEOUT)

    def kill(self):
        if self._process:
            self._process.kill()
            self._process.wait()
