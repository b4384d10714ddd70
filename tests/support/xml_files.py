"""Small activemq.xml and broker.xml files."""

OPENWIRE = '<transportConnector name="openwire" uri="tcp://127.0.0.1:61616"/>'
ACCEPTOR = '<acceptor name="main">tcp://127.0.0.1:61616</acceptor>'


def classic(directory, inside="", attributes="", beside="", connectors=OPENWIRE):
    """`attributes` are on line 3, `inside` begins on line 5."""
    file = directory / "activemq.xml"
    file.write_text(
        f"""<?xml version="1.0" encoding="UTF-8"?>
<beans xmlns="http://www.springframework.org/schema/beans">
  <broker xmlns="http://activemq.apache.org/schema/core" {attributes}
          brokerName="b" dataDirectory="${{activemq.data}}">
    {inside}
    <transportConnectors>{connectors}</transportConnectors>
  </broker>
  {beside}
</beans>
"""
    )
    return file


def artemis(directory, inside="", acceptors=ACCEPTOR):
    """`inside` begins on line 3."""
    file = directory / "broker.xml"
    file.write_text(
        f"""<configuration xmlns="urn:activemq" xmlns:xi="http://www.w3.org/2001/XInclude">
  <core xmlns="urn:activemq:core">
    {inside}
    <acceptors>{acceptors}</acceptors>
  </core>
</configuration>
"""
    )
    return file
