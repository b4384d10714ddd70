"""The steps of XA, answered with the codes that transaction managers act on."""

import re
from typing import Final

from batonmq.core.proof import prove_mastery
from batonmq.core.session import Session
from batonmq.core.transaction import Transaction
from batonmq.model.errors import Refused, UnknownTransaction
from batonmq.protocols.openwire.replies import Replies, XaError
from batonmq.wire.openwire.commands import (
    DataArrayResponse,
    IntegerResponse,
    TransactionInfo,
    TransactionStep,
    XaTransactionId,
)
from batonmq.wire.openwire.decoder import MAX_ITEMS

XA_OK: Final = 0
XA_RDONLY: Final = 3
XA_RBROLLBACK: Final = 100
XAER_NOTA: Final = -4
XAER_INVAL: Final = -5
XAER_RMFAIL: Final = -7  # Says nothing of the outcome.
XAER_DUPID: Final = -8

MAX_XID_BYTES: Final = 512  # XA itself allows 128.

_XID = re.compile(r"(-?[0-9]+):([0-9a-f]*):([0-9a-f]*)")


class XaResource:
    def __init__(self, session: Session, replies: Replies, reconnected: bool) -> None:
        self._session = session
        self._branches = session.broker.branches
        self._replies = replies
        self._reconnected = reconnected
        self._echoes: set[XaTransactionId] = set()  # Replayed, though they are already prepared.

    def find(self, key: XaTransactionId) -> Transaction | None:
        xid = _xid_of(key)
        return self._branches.find(xid) and self._branches.begin(self._session, xid)

    def is_echo(self, key: XaTransactionId) -> bool:
        return key in self._echoes

    def is_unfinished(self, key: XaTransactionId) -> bool:
        xid = _xid_of(key)
        return self._branches.find(xid) is not None or self._branches.is_prepared(xid)

    def recover(self, info: TransactionInfo) -> None:
        prove_mastery(self._session.broker)  # A manager forgets a branch that is not listed.
        found = filter(None, map(_XID.fullmatch, self._branches.prepared(self._session)))
        keys = [XaTransactionId(int(m[1]), bytes.fromhex(m[2]), bytes.fromhex(m[3])) for m in found]
        # Any beyond one frame's worth are listed once these are finished.
        self._replies.write(DataArrayResponse(0, False, info.command_id, tuple(keys[:MAX_ITEMS])))

    def step(self, key: XaTransactionId, info: TransactionInfo) -> None:
        try:
            self._step(key, _xid_of(key), info)
        except XaError:
            raise
        except UnknownTransaction as unknown:
            prove_mastery(self._session.broker)
            raise XaError(unknown, XAER_NOTA) from None
        except Refused as refusal:
            raise XaError(refusal, XAER_RMFAIL) from None

    def _step(self, key: XaTransactionId, xid: str, info: TransactionInfo) -> None:
        match info.step:
            case TransactionStep.BEGIN:
                self._begin(key, xid)
            case TransactionStep.END:
                if key not in self._echoes and self.find(key) is None:
                    raise UnknownTransaction("the branch has ended or was never begun")
            case TransactionStep.PREPARE:
                return self._prepare(key, xid, info)
            case TransactionStep.COMMIT_ONE_PHASE | TransactionStep.COMMIT_TWO_PHASE:
                return self._commit(key, xid, info)
            case TransactionStep.ROLLBACK:
                self._echoes.discard(key)
                gone = not self.is_unfinished(key) and not self._branches.was_committed(xid)
                if gone and self._reconnected:
                    prove_mastery(self._session.broker)
                else:
                    self._branches.rollback(self._session, xid)
            case TransactionStep.FORGET:
                pass  # No branch is ever finished heuristically, so there is nothing to forget.
            case _:
                raise XaError(f"XA has no step {info.step}", XAER_INVAL)
        self._replies.answer(info)

    def _begin(self, key: XaTransactionId, xid: str) -> None:
        if not self._branches.is_prepared(xid):
            self._echoes.discard(key)
            self._branches.begin(self._session, xid)
        elif self._reconnected:
            self._echoes.add(key)
        else:
            raise XaError("a branch with this id is already prepared; use a new id", XAER_DUPID)

    def _prepare(self, key: XaTransactionId, xid: str, info: TransactionInfo) -> None:
        branch = self.find(key)
        if key in self._echoes and self._branches.was_committed(xid):
            self._prepared(info, None)
        elif branch and not (branch.sends or branch.acks or branch.failure):
            self._branches.rollback(self._session, xid)
            self._replies.write(IntegerResponse(0, False, info.command_id, XA_RDONLY))
        else:
            self._branches.prepare(self._session, xid, self._prepared, info)

    def _commit(self, key: XaTransactionId, xid: str, info: TransactionInfo) -> None:
        self._echoes.discard(key)
        branches, branch = self._branches, self.find(key)
        one_phase = info.step == TransactionStep.COMMIT_ONE_PHASE
        if branches.is_prepared(xid) or (branch and one_phase):
            branches.commit(self._session, xid, self._finished, info)
        elif self._reconnected and branches.was_committed(xid):
            if branch:
                branches.rollback(self._session, xid)  # Only the replayed copy.
            self._replies.answer(info)
        else:
            raise UnknownTransaction("no such branch is prepared; it may have finished already")

    def _prepared(self, info: TransactionInfo, refusal: Refused | None) -> None:
        if refusal is None:
            self._replies.write(IntegerResponse(0, False, info.command_id, XA_OK))
        else:
            self._finished(info, refusal)

    def _finished(self, info: TransactionInfo, refusal: Refused | None) -> None:
        error = refusal and XaError(f"the branch was rolled back: {refusal}", XA_RBROLLBACK)
        self._replies.answer(info, error)


def _xid_of(key: XaTransactionId) -> str:
    global_id, branch = key.global_id or b"", key.branch or b""
    if len(global_id) + len(branch) > MAX_XID_BYTES:
        raise XaError(f"an XA id is over {MAX_XID_BYTES} bytes; shorten it", XAER_INVAL)
    return f"{key.format}:{global_id.hex()}:{branch.hex()}"
