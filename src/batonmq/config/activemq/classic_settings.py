"""The settings of an activemq.xml that have no counterpart in batonmq, and why."""

from typing import Final

from batonmq.config.activemq.verdicts import Verdicts

# Elements that only hold others.
WRAPPERS: Final = frozenset(
    """authorizationEntries authorizationMap deadLetterStrategy defaultEntry destination
    destinationInterceptors destinationPolicy dispatchPolicy ioExceptionHandler list locker
    databaseLocker map messageEvictionStrategy networkConnectors pendingMessageLimitStrategy
    persistenceAdapter persistenceFactory plugins policyEntries policyMap redeliveryPolicyEntries
    redeliveryPolicyMap services subscriptionRecoveryPolicy transportConnectors users
    virtualDestinations""".lower().split()
)

_IGNORED: Final = {
    "serves Spring or Java only": """id description annotation-config default-* shutdownHooks
        start startAsync useShutdownHook useLoggingForShutdownErrors systemExitOnShutdown*
        restartAllowed vmConnectorURI brokerId useLocalHostBrokerName connectionFactory
        xaConnectionFactory pooledConnectionFactory beans/queue beans/topic depends-on
        networkConnectorStartAsync persistent=true deleteAllMessagesOnStartup=false groupClass
        discoverLoginConfig anonymousUser commandAgent""",
    "is a label": """transportConnector/name memoryUsage/name storeUsage/name systemUsage/name
        lease-database-locker/name lease-database-locker/leaseHolderId""",
    "there is no JMX; the admin port has Jolokia, metrics and a console": """useJmx
        managementContext enableStatistics brokerObjectName mbeanInvocationTimeout
        populateUserNameInMBeans enableSubscriptionStatistics gcDestinationViews gcSweepTime
        useTopicSubscriptionInflightStats""",
    "tunes ActiveMQ's threads or memory": """percentOfJvmHeap dedicatedTaskRunner
        useDedicatedTaskRunner taskRunner* persistenceThreadPriority *SystemUsagePortion
        splitSystemUsageForProducersConsumers adjustUsageLimits schedulePeriodForDiskUsageCheck
        diskUsageCheckRegrowThreshold checkLimitsLogLevel percentUsageMinDelta optimizedDispatch
        lazyDispatch useCache reduceMemoryFootprint max*PageSize minimumMessageSize
        doOptimzeMessageStorage optimizeMessageStoreInFlightLimit *HighWaterMark
        blockedProducerWarningInterval expireMessagesPeriod cacheTempDestinations
        monitorConnectionSplits disableAsyncDispatch enableStatusMonitor displayStackTrace
        warnOnRemoteClose concurrentSend copyMessage messageGroupMapFactory*""",
    "a backlog is read from the store, so it needs no memory limit or cursor": """memoryLimit
        producerFlowControl pendingQueuePolicy pendingSubscriberPolicy
        pendingDurableSubscriberPolicy""",
    "there is one store, within store.limit": """tempUsage jobSchedulerUsage tempDataStore
        tmpDataDirectory schedulerDirectory* filteredPersistenceAdapters storeUsage/total
        jdbcPersistenceAdapter/dataDirectory* jdbcPersistenceAdapter/directory
        journalPersistenceAdapterFactory/dataDirectory* journaledJDBC/dataDirectory*""",
    "tunes ActiveMQ's store": """journalMax* journalLog* journalWriteBatchSize journalThreadPriority
        journalCleanupInterval journalDiskSyncInterval journalDiskSyncStrategy=always
        enableJournalDiskSyncs=true checkpointInterval cleanup* *Index* preallocation*
        concurrentStoreAndDispatch* compactAcks* enableAckCompaction maxAsyncJobs maxFileLength
        useJournal useQuickJournal storeOpenWireVersion adapter jdbcAdapter maxRows statements/*
        createTablesOnStartup changeAutoCommitAllowed transactionIsolation queryTimeout
        networkTimeout archiveDataLogs=false ignoreMissingJournalfiles=false logSize
        syncOnWrite=true sync=true purgeRecoveredXATransactionStrategy=never""",
    "the store is always checksummed": "checksumJournalFiles checkForCorrupt*",
    "batonmq always locks its store, and notices by itself when the lock is free or lost": """
        shared-file-locker lockKeepAlivePeriod lockAcquireSleepInterval databaseLockedWaitDelay
        useLock=true useDatabaseLock=true failIfLocked=false stopOnError handleStartException
        defaultIOExceptionHandler jDBCIOExceptionHandler leaseLockerIOExceptionHandler
        shutdownOnMasterFailure=false passiveSlave=false waitForSlaveTimeout""",
    "a lease is judged on the database's clock alone": "maxAllowableDiffFromDBTime",
    "replication has a secret in place of a login": """masterConnector/userName
        masterConnector/password""",
    "resends are always recognised": """enableAudit *AuditDepth max*ProducersTo* auditRecoveryDepth
        auditNetworkProducers checkDuplicateMessagesOnDuplex sendDuplicateFromStoreToDLQ""",
    "batonmq always does this": """schedulerSupport prioritizedMessages persistJMSRedelivered
        populateJMSXUserID useAuthenticatedPrincipalForJMSXUserID advisorySupport
        keepDurableSubsActive strictOrderDispatchPolicy roundRobinDispatchPolicy
        simpleDispatchPolicy priorityDispatchPolicy useConsumerPriority transactedSend
        oldestMessageEvictionStrategy noSubscriptionRecoveryPolicy
        retainedMessageSubscriptionRecoveryPolicy enableMessageExpirationOnActiveDurableSubs
        rollbackOnlyOnAsyncException useQueueForQueueMessages=true useQueueForTopicMessages=true
        fallbackToDeadLetter=true bridgeTempDestinations=true setOriginalDestination""",
    "is off": """selectorAware=false virtualTopic/local=false dropOnResourceLimit=false
        useMirroredQueues=false useTempMirroredQueues=false allConsumersExclusiveByDefault=false
        rejectDurableConsumers=false alwaysRetroactive=false destinationPerDurableSubscriber=false
        expiration=0 updateClusterClients=false rebalanceClusterClients=false
        updateClusterClientsOnRemove=false strictOrderDispatch=false sendWhenNotMatched
        allowTempAutoCreationOnSend=false offlineDurableSubscriberTimeout=-1 postfix=
        advisoryForConsumed=false advisoryForDelivery=false advisoryForDiscardingMessages=false
        advisoryForFastProducers=false advisoryForSlowConsumers=false advisoryWhenFull=false
        sendAdvisoryIfNoConsumers=false policyEntry/sendFailIfNoSpace=false""",
    "each client chooses its own prefetch": "*Prefetch usePrefetchExtension",
    "an empty destination stays until it is removed": """gcInactiveDestinations inactiveTim*
        gcWithNetworkConsumers schedulePeriodForDestinationPurge maxPurgedDestinationsPerSweep
        timeBeforePurgeTempDestinations offlineDurableSubscriberTaskSchedule""",
    "bridges follow demand, back as well as forth, and prefer local consumers": """dynamicOnly
        prefetchSize decreaseNetworkConsumerPriority consumerPriorityBase conduit*
        suppressDuplicate* networkBridgeFilterFactory dispatchAsync alwaysSyncSend syncDurableSubs
        useVirtualDestSubs* useCompression advisoryPrefetchSize advisoryAckPercentage
        priorityNetworkDispatchPolicy networkConnector/brokerName clientIdToken
        useBrokerNameAsIdSees publishedAddressPolicy updateClusterFilter""",
    "redelivery delays are exact": "useCollisionAvoidance collisionAvoidancePercent",
    "MQTT subscriptions work across bridges without it": "uri/subscriptionStrategy",
    "tunes Java's TLS": """sslContext/*Type sslContext/*Algorithm sslContext/provider
        sslContext/*StorePassword""",
    "logging is set with --log-level": "loggingBrokerPlugin *DotFilePlugin",
    "destinations are always kept in the store": "destinationsPlugin",
}

_REPLACED: Final = {
    "batonmq always stores persistent messages": "persistent=false memoryPersistenceAdapter",
    "batonmq never deletes messages at start; use `batonmq purge`": "deleteAllMessagesOnStartup",
    "could lose confirmed messages; batonmq always syncs before it confirms": """
        enableJournalDiskSyncs journalDiskSyncStrategy syncOnWrite sync""",
    "could give two masters; batonmq always locks its store": "useLock useDatabaseLock",
    "batonmq never skips damage; see `batonmq journal repair`": "ignoreMissingJournalfiles",
    "a prepared transaction waits for its manager": "purgeRecoveredXATransactionStrategy",
    "a broker that finds the store locked waits as a standby": "failIfLocked",
    "the standby takes over; to have it wait, pass both brokers "
    "-D batonmq.replication.on_peer_loss=continue": "shutdownOnMasterFailure passiveSlave",
    "nothing is archived; pass -D batonmq.store.archive=DIR": "archiveDataLogs directoryArchive",
    "the store's limit is a size; give limit=": "percentLimit",
    "dead letters are kept until they are removed": "expiration discardingDLQBrokerPlugin",
    "dead letters go to a queue, one for each destination": """useQueueForQueueMessages
        useQueueForTopicMessages destinationPerDurableSubscriber fallbackToDeadLetter""",
    "each consumer queue gets every message, so those that no selector matches stay in it": """
        selectorAware virtualSelectorCacheBrokerPlugin""",
    "a full destination holds its producers for store.full_wait": """dropOnResourceLimit
        policyEntry/sendFailIfNoSpace*""",
    "a new subscriber gets only new messages": "*SubscriptionRecoveryPolicy alwaysRetroactive",
    "a slow subscriber loses its oldest messages beyond max_pending, and stays connected": """
        slowConsumerStrategy *EvictionStrategy""",
    "a queue's consumers take turns as soon as they connect": """strictOrderDispatch
        consumersBeforeDispatchStarts timeBeforeDispatchStarts""",
    "an offline durable subscription is kept until removed": "offlineDurableSubscriberTimeout",
    "that advisory topic stays silent": """advisoryFor* advisoryWhenFull sendAdvisoryIfNoConsumers
        includeBodyForAdvisory anonymousProducerAdvisorySupport""",
    "nothing answers ActiveMQ.Statistics.*; use `batonmq dstat`": "statisticsBrokerPlugin",
    "users, rights and certificates are reloaded on SIGHUP": "runtimeConfigurationPlugin",
    "clients use only the addresses in their own failover: URL": """updateClusterClients*
        rebalanceClusterClients""",
    "a client id in use passes only to its own user, and only over MQTT": "allowLinkStealing",
    "temporary destinations need no right here: only their owner reads them": """
        tempDestinationAuthorizationEntry""",
    "temporary destinations cross bridges, and end with their connection": """
        bridgeTempDestinations allowTempAutoCreationOnSend""",
    "messages keep the timestamp and expiry that their sender gave": "timeStampingBrokerPlugin",
    "batonmq has fixed limits for these": """maxDestinations maximum*AllowedPerConnection
        maxSchedulerRepeatAllowed""",
    "batonmq speaks TLS 1.2 and 1.3, with OpenSSL's strong ciphers": """sslContext/protocol
        uri/enabledProtocols uri/enabledCipherSuites uri/verifyHostName""",
    "a PKCS12 key has its keystore's password": "keyStoreKeyPassword",
}

_REFUSED: Final = {
    "batonmq has no LDAP; list users in property files and rights in an authorizationMap": """
        cachedLDAPAuthorizationMap lDAPAuthorizationMap ldapNetworkConnector""",
    "a client certificate names no user here; use needClientAuth with password logins": """
        jaasCertificateAuthenticationPlugin jaasDualAuthenticationPlugin""",
    "revocation lists are not read; trust only current authorities": "crlPath",
    "batonmq has one keystore; move this to the broker": "networkConnector/sslContext",
    "is Java code, which batonmq never runs; remove it": "messageAuthorizationPolicy",
    "batonmq runs no Camel routes or JMS bridges; run them as clients, in their own process": """
        camelContext jmsBridgeConnectors proxyConnectors""",
    "batonmq does not use ZooKeeper; give each broker a kahaDB directory, run `batonmq convert` "
    "and add [replication]": "replicatedLevelDB",
    "batonmq has no mirrored queues; forward to a second queue with a compositeQueue": """
        mirroredQueue useMirroredQueues useTempMirroredQueues""",
    "batonmq forwards without selectors; forward everything, and let consumers select": """
        filteredDestination""",
    "a message is as persistent as its sender made it; set the mode in producers": """
        forcePersistencyModeBrokerPlugin""",
    "batonmq cannot make every consumer exclusive; use ?consumer.exclusive=true in clients": """
        allConsumersExclusiveByDefault""",
    "batonmq does not route this way; remove it if no application relies on it": """postfix
        virtualTopic/local clientIdFilterDispatchPolicy destinationPathSeparatorPlugin
        destinationFilter partitionBrokerPlugin rejectDurableConsumers""",
}

VERDICTS: Final = Verdicts(_IGNORED, _REPLACED, _REFUSED)
