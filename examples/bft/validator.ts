/** The libp2p service that connects `Consensus` to the relay, the chain, the clock and the disk. */
import { deserialize, serialize } from 'node:v8'
import { Alarm, early, equalBytes, hasCode, invalid, obsolete, relay } from 'chainmesh'
import { Consensus, getProposer } from './consensus.js'
import { decodeMessage, hasValidSignature, signMessage } from './messages.js'
import { decodeBody, encodeBlock, encodeBody, MAX_TXS, readCommittee } from './rules.js'
import type { RoundState } from './consensus.js'
import type { Committee } from './messages.js'
import type {
  ChainmeshServices,
  MaybePromise,
  MessageRelay,
  ProtocolComponents,
  StoreChain,
  StoreMempool,
  Verdict
} from 'chainmesh'
import type { KeyObject } from 'node:crypto'

// Half of the relay's default `maxItemBytes`, which a proposal must not exceed.
const MAX_BODY_BYTES = 512 * 1024

// The delay after a failed save or commit.
const RETRY_MS = 1000

export interface ValidatorInit {
  chain: StoreChain
  mempool: StoreMempool
  /** The index of this validator's key in the genesis. */
  index: number
  privateKey: KeyObject
  /** `save` must be atomic and durable. */
  storage: { load(): MaybePromise<Uint8Array | undefined>; save(bytes: Uint8Array): MaybePromise<void> }
  onError(error: unknown): void
}

interface SavedState {
  state: RoundState
  parent: Uint8Array
  messages: Uint8Array[]
}

type Components = Pick<ChainmeshServices, 'nodeManager' | 'blockRelay' | 'blockSync'> & { votes: MessageRelay }

const toHeightKey = (height: number): Uint8Array => Buffer.from(String(height))

/** The services to add to a node. */
export function createValidatorServices(init: ValidatorInit): {
  votes: (components: ProtocolComponents) => MessageRelay
  validator: (components: object) => Validator
} {
  let validator: Validator
  return {
    votes: relay({ name: 'votes', validate: items => items.map(item => validator.validateMessage(item)) }),
    validator: components => (validator = new Validator(components as Components, init))
  }
}

export class Validator {
  readonly #components: Components
  readonly #init: ValidatorInit
  readonly #committee: Committee
  #timer: Alarm | undefined
  #current: { consensus: Consensus; parent: Uint8Array; unsentMessages: Uint8Array[]; isFetching: boolean } | undefined
  /** Steps run one at a time, so that saves are in order. */
  #lastStep: Promise<void> = Promise.resolve()

  constructor(components: Components, init: ValidatorInit) {
    this.#components = components
    this.#init = init
    this.#committee = readCommittee(init.chain.genesis)
  }

  async afterStart(): Promise<void> {
    const { votes, nodeManager } = this.#components
    const savedBytes = await this.#init.storage.load()
    this.#timer = new Alarm(nodeManager.clock, () => this.#enqueueStep())
    votes.on('accepted', arrivals => {
      // Every validator retains every vote, so that a vote survives its author's absence.
      for (const { item } of arrivals) {
        const { height } = decodeMessage(item)!
        if (height === this.#current?.consensus.state.height) void votes.retain(height, [item])
      }
      this.#timer?.scheduleBy(0)
    })
    if (savedBytes !== undefined) {
      const { state, parent, messages } = deserialize(savedBytes) as SavedState
      this.#enterHeight(state, parent)
      await votes.retain(state.height, messages)
    }
    this.#init.chain.on('head', this.#followHead)
    this.#followHead()
    this.#timer?.scheduleBy(0)
  }

  start(): void {}

  async stop(): Promise<void> {
    this.#init.chain.off('head', this.#followHead)
    this.#timer?.clear()
    this.#timer = undefined
    await this.#lastStep
  }

  validateMessage(item: Uint8Array): Verdict {
    const message = decodeMessage(item)
    if (message === undefined) return invalid('MALFORMED', 'the item is not a proposal or a vote')
    const { height, round, validator, proposal } = message
    const currentHeight = this.#current?.consensus.state.height ?? -1
    if (height < currentHeight) return obsolete('OLD_HEIGHT', `height ${height} is decided`)
    if (height > currentHeight) return early(toHeightKey(height))
    if (!hasValidSignature(message, this.#committee)) return invalid('BAD_SIGNATURE', 'no validator signed the message')
    if (proposal && validator !== getProposer(height, round, this.#committee.publicKeys.length))
      return invalid('WRONG_PROPOSER', `validator ${validator} is not the proposer of round ${round}`)
    return this.#current!.consensus.addMessage(message)
  }

  /** The head moves by this validator's own commit, by a relayed block, or by block sync. */
  readonly #followHead = (): void => {
    const { height, hash } = this.#init.chain.status()
    if (height >= (this.#current?.consensus.state.height ?? 0))
      this.#enterHeight({ height: height + 1, round: 0, lastSignedType: -1 }, hash)
  }

  #enterHeight(state: RoundState, parent: Uint8Array): void {
    const { votes, nodeManager } = this.#components
    const { index, mempool } = this.#init
    // The block's certificate replaces its votes.
    if (this.#current !== undefined) votes.release(this.#current.consensus.state.height)
    const createBody = (): Uint8Array =>
      encodeBody(parent, state.height, mempool.select({ maxCount: MAX_TXS, maxBytes: MAX_BODY_BYTES }))
    const isValidBody = (bytes: Uint8Array): boolean => {
      const body = decodeBody(bytes)
      return body?.height === state.height && equalBytes(body.parent, parent)
    }
    const init = { index, validatorCount: this.#committee.publicKeys.length, createBody, isValidBody }
    const consensus = new Consensus(init, state, nodeManager.clock.now())
    this.#current = { consensus, parent, unsentMessages: [], isFetching: false }
    votes.provide([toHeightKey(state.height)])
    this.#timer?.scheduleBy(0)
  }

  #enqueueStep(): void {
    this.#lastStep = this.#lastStep.then(async () => this.#runStep()).catch(this.#reportError)
  }

  async #runStep(): Promise<void> {
    const current = this.#current!
    if (this.#timer === undefined) return
    const { votes, nodeManager, blockSync } = this.#components
    const { consensus, parent, unsentMessages } = current
    const decision = consensus.findDecision()
    if (decision?.body !== undefined) return this.#publishBlock(encodeBlock(decision.body, decision.precommits))
    if (decision !== undefined && !current.isFetching) {
      // An equivocating proposer may have sent this validator another block than the decided one.
      current.isFetching = true
      void blockSync
        .fetchBlock(Buffer.from(decision.hash, 'hex'))
        .then(async block => this.#publishBlock(block))
        .catch(this.#reportError)
        .finally(() => (current.isFetching = false))
    }
    const now = nodeManager.clock.now()
    for (const message of consensus.advance(now))
      unsentMessages.push(signMessage(message, this.#committee.network, this.#init.privateKey))
    this.#timer.scheduleBy(consensus.getNextDeadline(now))
    if (unsentMessages.length === 0) return
    // The state is durable before a signature leaves the process, so a restart never signs twice or loses its lock.
    const messages = [...consensus.messages.map(({ bytes }) => bytes), ...unsentMessages]
    await this.#init.storage.save(serialize({ state: consensus.state, parent, messages } satisfies SavedState))
    await votes.retain(consensus.state.height, unsentMessages.splice(0))
  }

  async #publishBlock(block: Uint8Array): Promise<void> {
    const verdict = (await this.#components.blockRelay.publish([block]))[0]!
    if ('reason' in verdict) throw new Error(`the decided block is ${verdict.outcome}: ${verdict.reason}`)
  }

  readonly #reportError = (error: unknown): void => {
    if (hasCode(error, 'STOPPED') || hasCode(error, 'NOT_RUNNING')) return
    this.#init.onError(error)
    this.#timer?.scheduleBy(this.#components.nodeManager.clock.now() + RETRY_MS)
  }
}
