/** The names and types that each object of rules or options may have. */
import { ChainmeshError } from '@chainmesh/core'
import { requireKnownNames } from './known-names.js'
import type { ChainRules } from './chain/types.js'
import type { AsyncPoolRules } from './pool/types.js'
import type { UtxoInit } from './utxo/types.js'
import type { Verifier, VerifierModule } from './verify/types.js'

const FORWARDING_RULES = ['precheckBlock', 'signManifest', 'verifyManifest']
const SNAPSHOT_RULES = ['verifySnapshot', 'verifySnapshotState', 'getSnapshotProof']
const CHAIN_FUNCTIONS = [
  'link',
  'txs',
  'txId',
  'weight',
  'header',
  'checkHeader',
  'apply',
  ...FORWARDING_RULES,
  ...SNAPSHOT_RULES
]
const CHAIN_RULES = [
  'link',
  'txs',
  'txId',
  'compact',
  'weight',
  'header',
  'checkHeader',
  'verify',
  'apply',
  'externalState',
  ...FORWARDING_RULES,
  ...SNAPSHOT_RULES
]
const STATE_HOOKS = ['getHead', 'connect', 'disconnect']
const SHELL_RULES = ['shell', 'join']
const VERIFIER_RULES = ['verifyTx', 'verifyBlock']
const MODULE_FIELDS = ['module', 'params', 'threads']
const POOL_RULES = ['describe', 'account', 'check']
const EXTERNAL_POOL_RULES = [...POOL_RULES, 'txId', 'verifyTx']
const UTXO_FUNCTIONS = ['decodeTx', 'authorize', 'getSubsidy']
const ALL_RULES = [...CHAIN_RULES, ...SHELL_RULES, ...VERIFIER_RULES, ...POOL_RULES]
const CHAIN_LIMITS = ['finalityDepth', 'maxSideBytes', 'maxSideBlocks', 'maxReorgBytes']
const RETENTION_OPTIONS = ['snapshotInterval', 'snapshotDepth', 'retainSnapshots', 'retainBlocks', 'maxPrunedTxIds']
const FEE_LIMITS = ['maxAncestors', 'maxDescendants', 'maxReplacedTxs', 'incrementalFeeRate']

const OPTION_NAMES = {
  openChain: [
    'directory',
    'genesis',
    'network',
    'rules',
    ...CHAIN_LIMITS,
    'minimumWeight',
    'checkpoints',
    ...RETENTION_OPTIONS,
    'onSnapshot',
    'onError'
  ],
  verifyChain: ['directory', 'rules', 'network', 'onProgress', 'signal'],
  createMempool: ['chain', 'state', 'rules', 'maxBytes', 'ttlMs', ...FEE_LIMITS, 'clock', 'onError']
}

export function requireOptions<Init extends object>(functionName: keyof typeof OPTION_NAMES, init: Init): Init {
  const names = OPTION_NAMES[functionName]
  // An instance may be its own `rules`.
  const misplacedNames = getMissingNames(ALL_RULES, Reflect.get(Object(init), 'rules'))
  requireKnownNames(init, { description: `${functionName}'s options`, code: 'BAD_OPTION', names, misplacedNames })
  requireFunctions(
    init,
    ['onError', 'onProgress', 'onSnapshot'].filter(name => names.includes(name)),
    'BAD_OPTION'
  )
  return init
}

/** `verify` is checked when it is loaded. */
export function requireChainRules(rules: ChainRules): ChainRules {
  const { verify, compact, externalState } = Object(rules) as ChainRules
  // An instance may implement `verify` or `compact` with methods of its own.
  const isModule = 'module' in Object(verify)
  const misplacedNames = [
    ...getMissingNames(VERIFIER_RULES, isModule ? undefined : verify),
    ...getMissingNames(SHELL_RULES, compact),
    ...(verify === undefined ? ['module'] : [])
  ]
  requireKnownNames(rules, { description: "a chain's rules", code: 'BAD_RULES', names: CHAIN_RULES, misplacedNames })
  requireFunctions(rules, CHAIN_FUNCTIONS, 'BAD_RULES')
  if ((rules.header === undefined) !== (rules.checkHeader === undefined))
    throw new ChainmeshError('BAD_RULES', 'the rules header and checkHeader must be given together')
  if (compact !== undefined) requireAllFunctions(compact, 'compact', SHELL_RULES)
  if (externalState !== undefined) requireAllFunctions(externalState, 'externalState', STATE_HOOKS)
  return rules
}

function requireAllFunctions(owner: object, description: string, names: readonly string[]): void {
  requireKnownNames(owner, { description, code: 'BAD_RULES', names })
  const [missingName] = getMissingNames(names, owner)
  if (missingName !== undefined)
    throw new ChainmeshError('BAD_RULES', `${description} requires the function ${missingName}`)
  requireFunctions(owner, names, 'BAD_RULES')
}

/** `rules` is the chain's rules object, if the verifier was given in it. */
export function requireVerifier(verifier: Verifier, rules?: ChainRules): Verifier {
  const misplacedNames = rules === undefined ? [] : getMissingNames(CHAIN_FUNCTIONS, rules)
  requireKnownNames(verifier, { description: 'a verifier', code: 'BAD_RULES', names: VERIFIER_RULES, misplacedNames })
  requireFunctions(verifier, VERIFIER_RULES, 'BAD_RULES')
  const isInstance = (verifier.constructor ?? Object) !== Object
  if (isInstance && getMissingNames(VERIFIER_RULES, verifier).length === VERIFIER_RULES.length) {
    throw new ChainmeshError('BAD_RULES', 'a verifier that is a class instance must have verifyTx or verifyBlock')
  }
  return verifier
}

export function requireVerifierModule(source: VerifierModule): VerifierModule {
  const schema = { description: 'verify', names: MODULE_FIELDS, misplacedNames: VERIFIER_RULES }
  requireKnownNames(source, { ...schema, code: 'BAD_RULES' })
  if (typeof source.module === 'string' || source.module instanceof URL) return source
  throw new ChainmeshError('BAD_RULES', `verify.module must be a URL or a string, not ${typeof source.module}`)
}

/** One instance may hold the rules of both the chain and its pool. */
export function requirePoolRules(rules: AsyncPoolRules, chainRules: ChainRules): void {
  const isShared = rules === chainRules || rules === chainRules.verify
  const misplacedNames = isShared
    ? []
    : [...VERIFIER_RULES, ...getMissingNames(['verify', 'apply', ...FORWARDING_RULES], chainRules)]
  requireKnownNames(rules, { description: "a pool's rules", code: 'BAD_RULES', names: POOL_RULES, misplacedNames })
  requireFunctions(rules, POOL_RULES, 'BAD_RULES')
}

/** Outside the store, the pool's rules also identify and verify transactions. */
export function requireExternalPoolRules(rules: AsyncPoolRules): void {
  const schema = { description: "a pool's rules", names: EXTERNAL_POOL_RULES, misplacedNames: ['verify'] }
  requireKnownNames(rules, { ...schema, code: 'BAD_RULES' })
  requireFunctions(rules, EXTERNAL_POOL_RULES, 'BAD_RULES')
}

export function requireUtxoRules(rules: UtxoInit): UtxoInit {
  const names = [...UTXO_FUNCTIONS, 'coinbaseMaturity']
  requireKnownNames(rules, { description: 'the UTXO rules', code: 'BAD_RULES', names })
  const [missingName] = getMissingNames(['decodeTx', 'authorize'], rules)
  if (missingName !== undefined)
    throw new ChainmeshError('BAD_RULES', `createUtxoRules requires the function ${missingName}`)
  requireFunctions(rules, UTXO_FUNCTIONS, 'BAD_RULES')
  return rules
}

function getMissingNames(names: readonly string[], owner: unknown): string[] {
  return names.filter(name => Reflect.get(Object(owner), name) === undefined)
}

function requireFunctions(owner: object, names: readonly string[], code: string): void {
  for (const name of names) {
    const value: unknown = Reflect.get(owner, name)
    if (value === undefined || typeof value === 'function') continue
    throw new ChainmeshError(code, `${name} must be a function, not ${value === null ? 'null' : typeof value}`)
  }
}
