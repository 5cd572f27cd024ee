/** The conformance suite on the store in each mode of execution, and its rules for headers, decisions and snapshots on faulty chains. */
import { mkdtempDisposable } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { setImmediate } from 'node:timers/promises'
import test from 'ava'
import { createMempool, equalBytes, invalid, openChain, packItems, refused, sha256, unpackItems } from 'chainmesh'
import { conformanceChecks } from 'chainmesh/testkit'

// A header is the parent's hash, the body's hash, the height and a serial number. The body is packed transactions.
const [BODY_HASH_OFFSET, HEIGHT_OFFSET, HEADER_BYTES] = [32, 64, 66]
const toBytes = text => Buffer.from(text)
const isText = (bytes, text) => equalBytes(bytes, toBytes(text))

function createBlock({ parentHash, height, serial, txs }) {
  const body = packItems(txs)
  return Buffer.concat([parentHash, sha256(body), Uint8Array.of(height, serial), body])
}

const STATELESS_RULES = {
  link: block =>
    block.length < HEADER_BYTES
      ? undefined
      : { hash: sha256(block.subarray(0, HEADER_BYTES)), parent: block.subarray(0, BODY_HASH_OFFSET) },
  txs: block => unpackItems(block.subarray(HEADER_BYTES), Infinity),
  header: block => (block.length < HEADER_BYTES ? undefined : block.subarray(0, HEADER_BYTES)),
  // Not 1, so that a weight cannot be confused with a height.
  weight: () => 3n,
  checkHeader: (header, { height }) =>
    header[HEIGHT_OFFSET] === height ? undefined : invalid('BAD_HEIGHT', `expected the height ${height}`),
  verify: {
    verifyBlock: block =>
      equalBytes(sha256(block.subarray(HEADER_BYTES)), block.subarray(BODY_HASH_OFFSET, HEIGHT_OFFSET))
        ? undefined
        : invalid('BAD_BODY', 'the body does not match the header'),
    verifyTx: tx => (isText(tx, 'bad') ? invalid('BAD_TX', 'the transaction is invalid') : tx.length)
  }
}

const checkTxs = txs =>
  txs.some(tx => isText(tx, 'overspend')) ? invalid('OVERSPEND', 'a transaction overspends') : undefined

function applyBlock({ txs, hash }, state) {
  for (const tx of txs) state.put(tx, hash)
  return checkTxs(txs)
}

function createExternalState() {
  const hashes = []
  return {
    getHead: async () => hashes.at(-1),
    async connect({ txs, hash }) {
      await setImmediate()
      return checkTxs(txs) ?? void hashes.push(Uint8Array.from(hash))
    },
    disconnect: async () => setImmediate().then(() => hashes.pop())
  }
}

const MODES = {
  'a synchronous apply': () => ({ apply: applyBlock }),
  'an asynchronous apply': () => ({
    apply: async (block, state) => setImmediate().then(() => applyBlock(block, state))
  }),
  'an external state': () => ({ externalState: createExternalState() })
}

const createFixture = (createRules, injectFault, init) => ({
  async open() {
    const { path, remove } = await mkdtempDisposable(join(tmpdir(), 'chainmesh-conformance-'))
    const chain = await openChain({
      directory: path,
      genesis: createBlock({ parentHash: new Uint8Array(32), height: 0, serial: 0, txs: [] }),
      rules: { ...STATELESS_RULES, ...createRules() },
      finalityDepth: 4,
      minimumWeight: 10n,
      ...init
    })
    const mempool = createMempool({ chain })
    injectFault?.(chain)
    return { chain, mempool, close: async () => chain.close().then(remove) }
  },
  txs: count => Array.from({ length: count }, (_, index) => toBytes(`tx ${index}`)),
  invalidTx: () => toBytes('bad'),
  block: createBlock,
  invalidBlock: order => createBlock({ ...order, txs: [toBytes('bad')] }),
  unappliableBlock: order => createBlock({ ...order, txs: [toBytes('overspend')] }),
  invalidHeaderBlock: order => createBlock({ ...order, height: order.height + 1 }),
  timeoutMs: 60_000
})

const isCoveredHere = rule => /^(header-|decision-|minimum-weight|snapshot-|pruning-)/.test(rule)

const findCheck = (rule, createRules, injectFault) =>
  conformanceChecks(createFixture(createRules, injectFault, rule.startsWith('pruning-') && { retainBlocks: 2 })).find(
    check => check.rule === rule
  )

for (const [mode, createRules] of Object.entries(MODES)) {
  test.serial(`the store with ${mode} conforms to the port contracts`, async t => {
    for (const { rule } of conformanceChecks(createFixture(createRules))) {
      const { skipped } = await findCheck(rule, createRules).run()
      if (rule.startsWith('snapshot-') && 'externalState' in createRules()) t.not(skipped, undefined, rule)
      else if (isCoveredHere(rule) || rule.startsWith('fork-')) t.is(skipped, undefined, rule)
    }
  })
}

/** Replaces a method with `wrapper`, whose first argument is the original method. */
function wrapMethod(port, name, wrapper) {
  const originalMethod = port[name].bind(port)
  port[name] = (...args) => wrapper(originalMethod, ...args)
}

const wrapChain = (name, wrapper) => chain => wrapMethod(chain, name, wrapper)
const wrapHeaders = (name, wrapper) => chain => wrapMethod(chain.headers, name, wrapper)
const setMinimumWeight = value => chain => Object.defineProperty(chain, 'minimumWeight', { value })
const mapVerdicts = transform =>
  wrapChain('import', async (importBlocks, ...args) => (await importBlocks(...args)).map(transform))
const ignoreErrors = name => wrapChain(name, async (decide, hash) => decide(hash).catch(() => {}))

const wrapBranch = ({ mapTip = tip => tip, extend = (branch, ...args) => branch.extend(...args) }) =>
  wrapHeaders('openBranch', async (openBranch, hash) => {
    const branch = await openBranch(hash)
    return (
      branch && {
        get tip() {
          return mapTip(branch.tip)
        },
        extend: (...args) => extend(branch, ...args)
      }
    )
  })
const mapExtendVerdict = transform =>
  wrapBranch({ extend: async (branch, ...args) => transform(await branch.extend(...args)) })

const wrapSnapshots = (name, wrapper) => chain => wrapMethod(chain.snapshots, name, wrapper)
const mapStatus = transform => wrapChain('status', getStatus => ({ ...getStatus(), ...transform(getStatus()) }))
const wrapStaged = (name, wrapper) => chain =>
  wrapMethod(chain.snapshots, 'stage', async (stage, manifest) => {
    const staged = await stage(manifest)
    wrapMethod(staged, name, (...args) => wrapper(chain, ...args))
    return staged
  })

/** Makes the state of each chain differ after its block at `faultHeight`. */
const createDivergentRules = faultHeight => {
  const rules = createSyncRules()
  const marker = crypto.randomUUID()
  return {
    apply(block, state) {
      if (block.height === faultHeight) state.put(toBytes('marker'), toBytes(marker))
      return rules.apply(block, state)
    }
  }
}

/** For each rule, the chain rules that must violate it. */
const FAULTY_RULES = {
  'snapshot-deterministic': () => createDivergentRules(1),
  'snapshot-continue': () => createDivergentRules(4)
}

/** For each rule, the faults that must violate it. */
const FAULTS = {
  'header-link': [
    wrapHeaders('getHeader', () => undefined),
    wrapHeaders('link', (link, header) => link(header) && { ...link(header), hash: sha256(header.subarray(1)) }),
    wrapHeaders('link', (link, header) => ({ ...link(header), length: link(header).hash.length }))
  ],
  'header-read': [
    wrapHeaders('read', (read, from, count) => read(from, count, Infinity)),
    wrapHeaders('read', (read, from, count, maxBytes) => (maxBytes < HEADER_BYTES ? [] : read(from, count, maxBytes))),
    chain => wrapMethod(chain.headers, 'read', (_, ...args) => chain.read(...args))
  ],
  'header-open': [
    chain => wrapMethod(chain.headers, 'openBranch', (open, hash) => open(hash) ?? open(chain.network)),
    // Opens on the best branch only.
    chain =>
      wrapMethod(chain.headers, 'openBranch', (open, hash) =>
        chain.heightOf(hash) === undefined ? undefined : open(hash)
      ),
    wrapBranch({ mapTip: tip => ({ ...tip, weight: BigInt(tip.height) }) })
  ],
  'header-extend': [
    wrapBranch({ extend: () => undefined }),
    wrapBranch({ mapTip: tip => ({ ...tip, weight: tip.weight + 1n }) }),
    // Shares one branch among all callers.
    chain => {
      const branch = chain.headers.openBranch(chain.network)
      chain.headers.openBranch = () => branch
    }
  ],
  'header-early': [
    mapExtendVerdict(verdict => verdict && invalid('GAP', 'the header does not connect')),
    mapExtendVerdict(() => undefined)
  ],
  'header-garbage': [
    mapExtendVerdict(() => undefined),
    wrapBranch({
      extend: (branch, headers) => Buffer.from(headers[0]).readUInt8(HEIGHT_OFFSET) && branch.extend(headers)
    })
  ],
  'header-invalid': [
    mapExtendVerdict(() => undefined),
    mapVerdicts(verdict => (verdict.outcome === 'invalid' ? { outcome: 'stored' } : verdict))
  ],
  'minimum-weight': [
    setMinimumWeight(1000),
    setMinimumWeight(-1n),
    mapVerdicts(() => refused('LOW_WEIGHT', 'the branch is below minimumWeight'))
  ],
  'decision-set-head': [
    wrapChain('setHead', async () => {}),
    ignoreErrors('setHead'),
    chain => wrapMethod(chain, 'setHead', async (setHead, hash) => chain.removeAllListeners('head') && setHead(hash))
  ],
  'decision-excluded': [
    mapVerdicts(({ outcome }) => ({ outcome })),
    // Reports the exclusion, but follows the weight.
    chain =>
      wrapMethod(chain, 'import', async (importBlocks, blocks) => {
        const verdicts = await importBlocks(blocks)
        await chain.reconsider(chain.link(blocks.at(-1)).hash)
        return verdicts
      })
  ],
  'decision-invalidate': [
    wrapChain('invalidate', async () => {}),
    mapVerdicts(verdict => (verdict.outcome === 'refused' ? invalid(verdict.code, verdict.reason) : verdict)),
    chain => wrapMethod(chain, 'invalidate', async (invalidate, hash) => chain.get(hash) && invalidate(hash))
  ],
  'decision-reconsider': [
    wrapChain('reconsider', async () => {}),
    chain => wrapMethod(chain, 'reconsider', async (reconsider, hash) => chain.get(hash) && reconsider(hash))
  ],
  'decision-reconsider-excluded': [wrapChain('reconsider', async () => {})],
  'decision-finality': [ignoreErrors('setHead'), ignoreErrors('invalidate')],
  'snapshot-create': [
    wrapSnapshots('list', () => []),
    wrapSnapshots('create', async create => ({ ...(await create()), height: 2 })),
    wrapSnapshots('readChunk', async (readChunk, ...args) => (await readChunk(...args)).toReversed())
  ],
  'snapshot-unknown': [
    wrapSnapshots('readChunk', async (readChunk, id) => readChunk(id, 0)),
    wrapSnapshots('readAnchor', async (readAnchor, id) => (await readAnchor(id)).subarray())
  ],
  'snapshot-deterministic': [undefined],
  'snapshot-verify': [
    wrapSnapshots('verify', async () => undefined),
    wrapSnapshots('verify', async (verify, manifest, anchor) => verify(manifest, anchor, { isPinned: true })),
    wrapSnapshots('verify', async (verify, manifest, anchor, options) =>
      verify(manifest, anchor, anchor[0].constructor && options)
    )
  ],
  'snapshot-stage': [wrapStaged('writeChunk', async () => {})],
  'snapshot-commit': [
    wrapStaged('commit', async () => {}),
    wrapStaged('commit', async (chain, commit, anchor) => chain.removeAllListeners('head') && commit(anchor)),
    mapStatus(() => ({ lowest: 0 }))
  ],
  'snapshot-continue': [undefined],
  'snapshot-obsolete': [wrapStaged('commit', async (_, commit, anchor) => void (await commit(anchor)))],
  'pruning-lowest': [
    mapStatus(({ height }) => ({ lowest: height })),
    mapStatus(({ height, lowest }) => ({ lowest: height === 16 ? 0 : lowest })),
    mapStatus(({ lowest }) => ({ lowest: Math.min(lowest, 1) })),
    wrapChain('hashAt', (hashAt, height) => (height === 0 ? undefined : hashAt(height))),
    chain => wrapMethod(chain, 'read', (read, from, ...args) => read(Math.max(from, chain.status().lowest), ...args))
  ]
}

const createSyncRules = MODES['a synchronous apply']
for (const { rule, title } of conformanceChecks(createFixture(createSyncRules))) {
  if (!isCoveredHere(rule)) continue
  test.serial(`a chain that breaks ${rule} fails by that name`, async t => {
    for (const [index, injectFault] of FAULTS[rule].entries()) {
      const { run } = findCheck(rule, FAULTY_RULES[rule] ?? createSyncRules, injectFault)
      const { message } = await t.throwsAsync(run, { code: 'RULE_BROKEN' }, `fault ${index}`)
      t.true(message.startsWith(`${title}; but `), message)
    }
  })
}
