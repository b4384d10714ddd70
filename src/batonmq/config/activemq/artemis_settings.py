"""The settings of a broker.xml that have no counterpart in batonmq, and why."""

from typing import Final

from batonmq.config.activemq.verdicts import Verdicts

# Elements that only hold others.
WRAPPERS: Final = frozenset(
    """acceptors address-settings addresses bridges broadcast-groups broker-connections
    broker-plugins cluster-connections connection-routers connectors discovery-groups diverts
    federations queues remoting-incoming-interceptors remoting-outgoing-interceptors
    security-settings store""".split()
)

_IGNORED: Final = {
    "is a label": """acceptor/name divert/name divert/routing-name broadcast-group/name group-name
        cluster-name coordination-id""",
    "all data is in the journal's directory": """bindings-directory paging-directory file-store
        large-messages-directory node-manager-lock-directory create-*-dir""",
    "tunes Artemis's store": """journal-type journal-buffer-* journal-compact-* journal-file-*
        journal-device-block-size journal-lock-acquisition-timeout journal-max-* journal-min-files
        journal-pool-files page-size-bytes page-max-* page-sync-timeout
        max-read-page-* prefetch-page-* read-whole-page purge-page-folders max-redelivery-records
        log-journal-write-rate large-message-sync persist-* id-cache-size *-table-name
        jdbc-driver-class-name jdbc-network-timeout jdbc-lock-renew-period jdbc-*-sync-period
        jdbc-allowed-time-diff jdbc-max-page-size-bytes persistence-enabled=true
        journal-datasync=true journal-sync-transactional=true journal-sync-non-transactional=true
        initial-queue-buffer-size mqtt-session-* mqtt-subscription-persistence-enabled""",
    "a backlog is read from the store, which has store.limit": """max-size-bytes max-size-messages
        max-size-bytes-reject-threshold global-max-* page-limit-* page-full-policy max-disk-usage
        min-disk-free disk-scan-period disk-full-policy""",
    "tunes Artemis's threads and sockets": """*thread-pool-max-size memory-* server-dump-interval
        *-scan-period message-expiry-thread-priority async-connection-execution-enabled
        connection-ttl-* graceful-shutdown-* configuration-file-refresh-period resolve-protocols
        security-invalidation-interval authentication-cache-size authorization-cache-size
        transaction-timeout default-consumer-window-size system-property-prefix
        acceptor/tcp* acceptor/use*poll acceptor/useKQueue acceptor/useIoUring acceptor/amqp*
        acceptor/*Threads acceptor/directDeliver acceptor/batchDelay acceptor/backlog
        acceptor/connectionTtl* acceptor/heartBeat* acceptor/handshake-timeout acceptor/*KeepAlive
        acceptor/writeBuffer* acceptor/openwire* acceptor/supportAdvisory acceptor/autoStart=true
        acceptor/suppressInternalManagementObjects acceptor/stomp* acceptor/wireFormat.*
        acceptor/maxFrameSize acceptor/*Store* acceptor/sslProvider acceptor/sslAutoReload
        acceptor/webSocket* acceptor/quietPeriod acceptor/shutdownTimeout
        acceptor/defaultMqttSessionExpiryInterval acceptor/receiveMaximum
        acceptor/topicAliasMaximum acceptor/maximumPacketSize acceptor/saslMechanisms=plain""",
    "a master that stops making progress loses its lease": "critical-analyzer*",
    "there is no JMX or management address; the admin port has Jolokia, metrics and a console": """
        jmx-* management-* message-counter-* metrics metrics-plugin enable-metrics
        suppress-session-notifications internal-naming-prefix view-permission-*""",
    "a destination is made on first use, and stays until it is removed": """auto-create-*
        auto-delete-* config-delete-* dead-letter-queue-* expiry-queue-* temporary-queue-namespace
        uuid-namespace""",
    "batonmq always does this": """populate-validated-user queue/durable use-duplicate-detection
        check-for-live-server check-for-active-server restart-backup wait-for-activation
        default-address-routing-type=anycast default-queue-routing-type=anycast delimiter=.
        routing-enabled=true enabled=true divert/routing-type=anycast divert/routing-type=strip
        acceptor/anycastPrefix=/queue/ acceptor/multicastPrefix=/topic/
        replication/failover-on-shutdown""",
    "is off": """mask-password=false last-value-queue=false default-last-value-queue=false
        default-exclusive-queue=false default-non-destructive=false send-to-dla-on-no-route=false
        default-purge-on-no-consumers=false default-max-consumers=-1 max-consumers=-1
        purge-on-no-consumers=false exclusive=false last-value=false non-destructive=false
        expiry-delay=-1 slow-consumer-threshold=-1 default-ring-size=-1 ring-size=-1
        retroactive-message-count=0 forward-when-no-consumers=false allow-direct-connections-only
        reject-empty-validated-user=false enable-ingress-timestamp=false slow-consumer-check-period
        slow-consumer-policy slow-consumer-threshold-measurement-unit""",
    "bridges follow demand, and reconnect by themselves": """redistribution-delay retry-interval*
        max-retry-interval reconnect-attempts initial-connect-attempts check-period connection-ttl
        call-* *-window-size min-large-message-size notification-* broadcast-period local-bind-port
        cluster-connection/client-id cluster-connection/name topology-scanner-attempts""",
    "a standby catches up by itself": """max-saved-replicated-journals-size failback-delay
        initial-replication-sync-timeout retry-replication-wait backup-* max-backups request-backup
        excludes""",
    "redelivery delays are exact": "redelivery-collision-avoidance-factor",
    "subscriptions have names of batonmq's own": "amqp-use-core-subscription-naming",
    "no password is masked": "password-codec",
}

_REPLACED: Final = {
    "batonmq always stores persistent messages": "persistence-enabled",
    "could lose confirmed messages; batonmq always syncs before it confirms": """journal-datasync
        journal-sync-transactional journal-sync-non-transactional""",
    "nothing is archived; pass -D batonmq.store.archive=DIR": "journal-retention-directory",
    "brokers neither vote nor ping; for an arbiter, pass -D batonmq.ha.lock=URL": """vote-* quorum-*
        manager network-check-*""",
    "a backup serves its store instead of emptying it into another broker": "scale-down",
    "a client with the right to a destination may still create it": """auto-create-queues=false
        auto-create-addresses=false""",
    "a name with no prefix is a queue; clients write topic:// or /topic/ for a topic": """
        default-address-routing-type default-queue-routing-type""",
    "this prefix stays part of the name; clients use queue://, topic://, /queue/ or /topic/": """
        anycastPrefix multicastPrefix""",
    "messages go only to brokers with consumers": "forward-when-no-consumers",
    "a message group keeps to one consumer within a broker, but not across bridges": """
        grouping-handler""",
    "a queue's consumers take turns as soon as they connect": """*consumers-before-dispatch
        *delay-before-dispatch *group-rebalance* *group-buckets *group-first-key""",
    "a slow consumer stays connected": "slow-consumer-threshold",
    "messages keep the expiry that their sender gave": "*expiry-delay no-expiry",
    "messages stay until they are consumed": "*purge-on-no-consumers",
    "a new subscriber gets only new messages": "retroactive-message-count",
    "a message to a topic with no subscriber is dropped": "send-to-dla-on-no-route",
    "batonmq has fixed limits for these": "resource-limit-settings",
    "batonmq speaks TLS 1.2 and 1.3, with OpenSSL's strong ciphers": """enabledProtocols
        enabledCipherSuites verifyHost""",
}

_REFUSED: Final = {
    "is Java code, which batonmq never runs; remove it": """class-name broker-plugin transformer
        transformer-class-name security-setting-plugin connector-services""",
    "batonmq joins brokers only by cluster connections; use one, or convert the file without "
    "this and add a [[network]]": "bridge federation amqp-connection cluster-connection-uri",
    "batonmq does not redirect clients; give them a failover: URL": "connection-router router",
    "batonmq routes without filters; let consumers use selectors": "filter selector",
    "batonmq has no last-value, ring or non-destructive queues; remove it": """*last-value*
        *ring-size *non-destructive""",
    "batonmq cannot limit a queue's consumers; use exclusive consumers in clients": """
        *max-consumers queue/exclusive default-exclusive-queue""",
    "names are split at dots, and wildcards are always on; remove it": "delimiter routing-enabled",
    "masked passwords are not read; give them in clear, as by placeholders": "mask-password",
    "roles are not renamed; name the users' own roles in each permission": "role-mapping",
    "logins are by password, from one domain; remove it": "securityDomain sasl*",
    "revocation lists are not read; trust only current authorities": "crlPath",
}

VERDICTS: Final = Verdicts(_IGNORED, _REPLACED, _REFUSED)
