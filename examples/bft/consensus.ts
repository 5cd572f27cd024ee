/** One height of Tendermint (arXiv:1807.04938, algorithm 1), as a synchronous state machine that is given the time. */
import { ACCEPTED, KNOWN, refused, sha256, toHex } from 'chainmesh'
import { getQuorum, NIL, PRECOMMIT, PREVOTE, PROPOSAL } from './messages.js'
import type { Message, SignedMessage } from './messages.js'
import type { Verdict } from 'chainmesh'

// The pause before a height's first proposal.
const BLOCK_INTERVAL_MS = 500

// Several network delays. It grows with the round, so that it eventually exceeds any delay.
const getTimeoutMs = (round: number): number => 500 + 250 * round

// Bounds what a faulty validator can make others store. A later round's message is offered again.
const MAX_ROUNDS_AHEAD = 8

/** What a validator must not lose in a restart. */
export interface RoundState {
  height: number
  round: number
  /** The type of the last message signed in this round, or -1. Each is signed at most once, in order. */
  lastSignedType: number
  lock?: { round: number; hash: string }
  /** The latest proposal that a quorum prevoted. */
  validProposal?: { validRound: number; body: Uint8Array }
}

export interface ConsensusInit {
  index: number
  validatorCount: number
  createBody(): Uint8Array
  isValidBody(body: Uint8Array): boolean
}

export const getProposer = (height: number, round: number, validatorCount: number): number =>
  (height + round) % validatorCount

export class Consensus {
  readonly state: RoundState
  /** The accepted messages of this height, in order of arrival. */
  readonly messages: SignedMessage[] = []
  readonly #init: ConsensusInit
  readonly #quorum: number
  #startsAt: number
  /** When the wait for each type of message ends in this round. */
  #deadlines: number[] = []

  constructor(init: ConsensusInit, state: RoundState, now: number) {
    this.state = state
    this.#init = init
    this.#quorum = getQuorum(init.validatorCount)
    this.#startsAt = now + BLOCK_INTERVAL_MS
  }

  getNextDeadline(now: number): number {
    return Math.min(...[this.#startsAt, ...this.#deadlines].filter(deadline => deadline > now))
  }

  /** `message` is of this height, and has a valid signature. */
  addMessage(message: SignedMessage): Verdict {
    const { type, round, validator, hash } = message
    if (round > this.state.round + MAX_ROUNDS_AHEAD) return refused('FUTURE_ROUND', `round ${round} is too far ahead`)
    const previousMessages = this.#filterMessages(type, round).filter(other => other.validator === validator)
    if (previousMessages.some(other => other.hash === hash)) return KNOWN
    // An equivocation may be part of a quorum that others have seen, so it counts if another validator supports it.
    const isSupported = this.messages.some(other => other.validator !== validator && other.hash === hash)
    if (previousMessages.length > 0 && !isSupported)
      return refused('EQUIVOCATION', `validator ${validator} has signed another hash in round ${round}`)
    this.messages.push(message)
    return ACCEPTED
  }

  /** Returns a block that a quorum has precommitted in any round. Its body is missing if no proposal has arrived. */
  findDecision(): { hash: string; body: Uint8Array | undefined; precommits: Uint8Array[] } | undefined {
    for (const { type, round, hash } of this.messages) {
      if (type !== PRECOMMIT || hash === NIL || !this.#hasQuorum(PRECOMMIT, round, hash)) continue
      const body = this.messages.find(other => other.proposal && other.hash === hash)?.proposal!.body
      return { hash, body, precommits: this.#filterMessages(PRECOMMIT, round, hash).map(({ bytes }) => bytes) }
    }
    return undefined
  }

  /** Applies every rule that is due, and returns the messages to sign. */
  advance(now: number): Message[] {
    const messages: Message[] = []
    while (this.#tryNextRound(now));
    for (const createMessage of [this.#tryPropose, this.#tryPrevote, this.#tryPrecommit]) {
      const content = createMessage.call(this, now)
      if (content === undefined) continue
      this.state.lastSignedType = content.type
      messages.push({ ...content, validator: this.#init.index, height: this.state.height, round: this.state.round })
    }
    return messages
  }

  /** A round ends after its precommit timeout, or once an honest validator is certainly in a later one. */
  #tryNextRound(now: number): boolean {
    const { state } = this
    const laterMessages = this.messages.filter(({ round }) => round > state.round)
    const isBehind = countSigners(laterMessages) > this.#init.validatorCount - this.#quorum
    const hasEnded = this.#hasQuorum(PRECOMMIT, state.round, NIL) || this.#hasTimedOut(PRECOMMIT, now)
    if (!isBehind && !hasEnded) return false
    state.round++
    state.lastSignedType = -1
    this.#startsAt = now
    this.#deadlines = []
    return true
  }

  #tryPropose(now: number): Pick<Message, 'type' | 'hash' | 'proposal'> | undefined {
    const { height, round, lastSignedType, validProposal } = this.state
    const isProposer = getProposer(height, round, this.#init.validatorCount) === this.#init.index
    if (!isProposer || lastSignedType >= PROPOSAL || now < this.#startsAt) return undefined
    const proposal = validProposal ?? { validRound: -1, body: this.#init.createBody() }
    return { type: PROPOSAL, hash: toHex(sha256(proposal.body)), proposal }
  }

  #tryPrevote(now: number): Pick<Message, 'type' | 'hash'> | undefined {
    const { round, lastSignedType, lock } = this.state
    if (lastSignedType >= PREVOTE) return undefined
    for (const { hash, proposal } of this.#filterMessages(PROPOSAL, round)) {
      const { body, validRound } = proposal!
      if (validRound >= 0 && !this.#hasQuorum(PREVOTE, validRound, hash)) continue
      // The lock rule: only a quorum's prevotes since the lock permit a vote for another block.
      const isPermitted = lock === undefined || lock.hash === hash || lock.round <= validRound
      return { type: PREVOTE, hash: isPermitted && this.#init.isValidBody(body) ? hash : NIL }
    }
    this.#deadlines[PROPOSAL] ??= this.#startsAt + 2 * getTimeoutMs(round)
    return now >= this.#deadlines[PROPOSAL] ? { type: PREVOTE, hash: NIL } : undefined
  }

  #tryPrecommit(now: number): Pick<Message, 'type' | 'hash'> | undefined {
    const { state } = this
    const { round, lastSignedType } = state
    const prevoted = this.#filterMessages(PROPOSAL, round).find(({ hash }) => this.#hasQuorum(PREVOTE, round, hash))
    if (prevoted && lastSignedType >= PREVOTE)
      state.validProposal = { validRound: round, body: prevoted.proposal!.body }
    if (lastSignedType !== PREVOTE) return undefined
    if (prevoted) {
      state.lock = { round, hash: prevoted.hash }
      return { type: PRECOMMIT, hash: prevoted.hash }
    }
    const hasFailed = this.#hasQuorum(PREVOTE, round, NIL) || this.#hasTimedOut(PREVOTE, now)
    return hasFailed ? { type: PRECOMMIT, hash: NIL } : undefined
  }

  /** The timeout starts once a quorum has voted, for any hashes. So rounds do not advance in a minority partition. */
  #hasTimedOut(type: number, now: number): boolean {
    if (!this.#hasQuorum(type, this.state.round)) return false
    return now >= (this.#deadlines[type] ??= now + getTimeoutMs(this.state.round))
  }

  #hasQuorum(type: number, round: number, hash?: string): boolean {
    return countSigners(this.#filterMessages(type, round, hash)) >= this.#quorum
  }

  #filterMessages(type: number, round: number, hash?: string): SignedMessage[] {
    return this.messages.filter(
      other => other.type === type && other.round === round && (hash ?? other.hash) === other.hash
    )
  }
}

const countSigners = (messages: Message[]): number => new Set(messages.map(({ validator }) => validator)).size
