"""Failures, under the Java names by which Jolokia's clients tell them apart."""

from batonmq.model.errors import BatonError


class JolokiaError(BatonError):
    status = 400
    java_type = "java.lang.IllegalArgumentException"


class MalformedName(JolokiaError):
    java_type = "javax.management.MalformedObjectNameException"


class Forbidden(JolokiaError):
    status = 403
    java_type = "java.lang.SecurityException"


class NoSuchBean(JolokiaError):
    status = 404
    java_type = "javax.management.InstanceNotFoundException"


class NoSuchAttribute(JolokiaError):
    status = 404
    java_type = "javax.management.AttributeNotFoundException"


class Failed(JolokiaError):
    status = 500
    java_type = "javax.management.MBeanException"
