/**
 * Detects misnamed rules and options. Every rule has a default that accepts everything, so a misnamed rule would be
 * silently disabled. A plain object may have only known names. A class instance may also have state and helpers, so an
 * unknown member is rejected only if its name resembles a rule or option, and no method uses it.
 */
import { ChainmeshError, printable } from '@chainmesh/core'
import { distance } from 'fastest-levenshtein'

export interface NameSchema {
  /** For error messages, such as "a chain's rules". */
  description: string
  code: 'BAD_RULES' | 'BAD_OPTION'
  names: readonly string[]
  /** Names that are valid in another object of rules or options, but not in this one. */
  misplacedNames?: readonly string[]
}

/** Incorrect names that edit distance does not detect. */
const SYNONYMS = new Map([
  ['verifier', 'verify'],
  ['verifyTransaction', 'verifyTx'],
  ['transactions', 'txs'],
  ['precheck', 'precheckBlock']
])

/** From this length, a name that is two edits away is still more likely a misspelling than another word. */
const LONG_NAME_LENGTH = 8

export function requireKnownNames<Value extends object>(object: Value, schema: NameSchema): Value {
  const { description, code, names } = schema
  // A class with static members is a function.
  const isObject =
    typeof object === 'function' ? names.some(name => Object.hasOwn(object, name)) : Object(object) === object
  if (!isObject || object instanceof Promise || Array.isArray(object)) {
    throw new ChainmeshError(code, `${description} must be an object with any of ${names.join(', ')}`)
  }
  const members = getMembers(object)
  const isPlain = (object.constructor ?? Object) === Object && Reflect.get(object, Symbol.toStringTag) !== 'Module'
  for (const name of members.keys()) {
    if (names.includes(name) || !(isPlain || isMisnamedMember(name, members, schema))) continue
    const message = `unknown property "${printable(name)}" in ${description}, expected any of ${names.join(', ')}`
    throw new ChainmeshError(code, isPlain ? message : `${message}. If it is a helper, rename it or make it private`)
  }
  return object
}

type MemberDescriptors = Map<string, PropertyDescriptor>

/** Own and inherited members. No getter is called. */
function getMembers(object: object): MemberDescriptors {
  const members: MemberDescriptors = new Map()
  const builtInPrototypes: unknown[] = [null, Object.prototype, Function.prototype]
  for (let owner = object; !builtInPrototypes.includes(owner); owner = Object.getPrototypeOf(owner)) {
    for (const [name, descriptor] of Object.entries(Object.getOwnPropertyDescriptors(owner))) {
      if (name !== 'constructor' && !members.has(name)) members.set(name, descriptor)
    }
  }
  return members
}

function isMisnamedMember(
  name: string,
  members: MemberDescriptors,
  { code, names, misplacedNames }: NameSchema
): boolean {
  const { value, get } = members.get(name)!
  // Any value can be an option, but a rule is a function, or an object such as `verify`.
  const isMethod = typeof value === 'function'
  const canBeRule = (knownName: string): boolean => isMethod || knownName === 'verify' || knownName === 'compact'
  const isMisplaced = misplacedNames?.includes(name) === true && (canBeRule(name) || code === 'BAD_OPTION' || !!get)
  const isMisspelt = names.some(knownName => {
    if (members.has(knownName)) return false
    if (code === 'BAD_OPTION') return isMisspelling(name, knownName)
    return (canBeRule(knownName) && isMisspelling(name, knownName)) || (isMethod && hasCamelCasePrefix(name, knownName))
  })
  return (isMisplaced || isMisspelt) && !isUsedByMethod(name, members)
}

function isMisspelling(name: string, knownName: string): boolean {
  if (SYNONYMS.get(name) === knownName) return true
  const [actual, expected] = [name.toLowerCase(), knownName.toLowerCase()]
  if (actual[0] !== expected[0]) return false
  const isTransposition = [...actual].sort().join() === [...expected].sort().join()
  return distance(actual, expected) <= (isTransposition || knownName.length >= LONG_NAME_LENGTH ? 2 : 1)
}

/** Matches a name that extends a known name, such as `applyBlock` for `apply`. */
function hasCamelCasePrefix(name: string, knownName: string): boolean {
  return name.startsWith(knownName) && /^[A-Z]/.test(name.slice(knownName.length))
}

/** Whether the source text of another member has `this.name`. */
function isUsedByMethod(name: string, members: MemberDescriptors): boolean {
  const usagePattern = new RegExp(`\\bthis\\s*\\??\\.${RegExp.escape(name)}(?![\\w$])`)
  return members.entries().some(([otherName, { value, get }]) => {
    const method: unknown = get ?? value
    return (
      otherName !== name && typeof method === 'function' && usagePattern.test(Function.prototype.toString.call(method))
    )
  })
}
