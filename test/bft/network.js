// The BFT example's real services and stores in the simulator, with the safety checks that hold throughout a run.
import { createPrivateKey, createPublicKey } from 'node:crypto'
import { join } from 'node:path'
import { setImmediate as waitForMicrotasks } from 'node:timers/promises'
import { createMempool, openChain, refused, sleep, toHex } from 'chainmesh'
import { chainmesh } from 'chainmesh/plugins'
import { decodeMessage } from '../../examples/dist/bft/messages.js'
import { createGenesis, createRules } from '../../examples/dist/bft/rules.js'
import { createValidatorServices } from '../../examples/dist/bft/validator.js'
import { watchReports } from '../simulation/nodes.js'

// The PKCS #8 encoding of an Ed25519 key, up to its seed.
const KEY_PREFIX = Buffer.from('302e020100300506032b657004220420', 'hex')

export const privateKeys = [0, 1, 2, 3].map(index =>
  createPrivateKey({ key: Buffer.concat([KEY_PREFIX, Buffer.alloc(32, index)]), format: 'der', type: 'pkcs8' })
)
export const genesis = createGenesis(privateKeys.map(key => createPublicKey(key)))

export class BftNetwork {
  nodes = []
  violations = []
  equivocationCount = 0
  /** While it returns true, `node` refuses that message, as if the network delayed it. */
  shouldDelay = () => false
  #simulation
  #directory
  #pendingImports = new Set()
  #committedHashes = new Map()
  #signedHashes = new Map()

  constructor(simulation, directory) {
    this.#simulation = simulation
    this.#directory = directory
  }

  get height() {
    return this.#committedHashes.size
  }

  /** Two nodes with one `index` equivocate, as each signs its own view. Without an `index` the node is a follower. */
  async addNode(index, { isFaulty = false } = {}) {
    const directory = join(this.#directory, String(this.nodes.length))
    const chain = await openChain({ directory, genesis, rules: createRules, finalityDepth: 0 })
    const node = { index, isFaulty, chain, savedBytes: undefined }
    this.nodes.push(node)
    this.#watchChain(chain)
    const mempool = createMempool({ chain, clock: this.#simulation.clock })
    node.host = await this.#simulation.addHost({
      services: environment => this.#createServices(node, mempool, environment)
    })
    return node
  }

  /** As `simulation.until`, but virtual time stands still while a store writes. Returns whether `condition` holds. */
  async runUntil(condition, withinMs) {
    const { clock } = this.#simulation
    const deadline = clock.now() + withinMs
    do {
      await waitForMicrotasks()
      while (this.#pendingImports.size > 0) await Promise.allSettled(this.#pendingImports).then(waitForMicrotasks)
      if (this.violations.length > 0) throw new Error(this.violations[0])
      if (condition()) return true
    } while (clock.runNextTimer(deadline))
    return false
  }

  async run(durationMs) {
    await this.runUntil(() => false, durationMs)
  }

  async close() {
    for (const { host } of this.nodes) if (host?.running) host.crash()
    await Promise.all(this.nodes.map(async ({ chain }) => chain.close()))
  }

  #watchChain(chain) {
    const importBlocks = chain.import.bind(chain)
    chain.import = async (...args) => {
      const verdicts = importBlocks(...args)
      this.#pendingImports.add(verdicts)
      return verdicts.finally(() => this.#pendingImports.delete(verdicts))
    }
    chain.on('head', ({ connected }) => {
      for (const { height, hash } of connected)
        if (this.#committedHashes.getOrInsert(height, toHex(hash)) !== toHex(hash))
          this.violations.push(`two blocks are committed at height ${height}`)
    })
  }

  #createServices(node, mempool, environment) {
    const { chain, index } = node
    const onError = error => {
      // A block cannot be fetched during a partition.
      if (error.code !== 'TIMEOUT') this.violations.push(error.stack)
    }
    const storage = {
      load: async () => node.savedBytes,
      // A crash during the delay loses the write.
      save: async bytes => {
        await sleep(environment.clock, 10)
        node.savedBytes = bytes
      }
    }
    const trustedPeers = this.nodes.filter(other => other !== node && other.host).map(({ host }) => host.address)
    const services = chainmesh({ chain, mempool, nodeManager: { ...environment, trustedPeers, minPeers: 0 } })
    if (index === undefined) return services
    const recorder = ({ nodeManager, validator }) => {
      watchReports(nodeManager, ({ type, reason }) => {
        if (type === 'invalid' || type === 'error') this.violations.push(`an honest peer is penalised: ${reason}`)
      })
      this.#interceptMessages(node, validator)
      return {}
    }
    // Every proposal gets its own transaction, so that no two are equal.
    const createTx = () => Buffer.from(`${this.nodes.indexOf(node)} ${environment.clock.now()}`)
    const init = { chain, index, privateKey: privateKeys[index], storage, onError }
    return { ...services, ...createValidatorServices({ ...init, mempool: { select: () => [createTx()] } }), recorder }
  }

  #interceptMessages(node, validator) {
    const validateMessage = validator.validateMessage.bind(validator)
    validator.validateMessage = item => {
      const message = decodeMessage(item)
      const slot = [message.validator, message.height, message.round, message.type].join()
      if (this.#signedHashes.getOrInsert(slot, message.hash) !== message.hash) {
        if (this.nodes.some(({ index, isFaulty }) => isFaulty && index === message.validator)) this.equivocationCount++
        else this.violations.push(`an honest validator signed twice: validator, height, round, type = ${slot}`)
      }
      return this.shouldDelay(node, message) ? refused('DELAYED', 'the test delays the message') : validateMessage(item)
    }
  }
}
