/** Connects the services of one message type, which share a `name`, whatever their keys and order on the host. */
import { ChainmeshError, printable } from '@chainmesh/core'
import type { Intake, PoolIntake } from './types.js'

// The name is part of two protocol ids, which the status protocol limits to 128 characters.
const NAME_PATTERN = /^(?=.{1,64}$)[\w.-]+(\/[\w.-]+)*$/

// Each type adds two protocol ids to the host's identify message, which libp2p limits to 8 KiB.
const MAX_NAMED_TYPES = 32

type ServiceKind = 'intake' | 'txRelay' | 'mempoolSync'

/** By a host's components, kind and name. The unnamed type has the key `undefined`. */
const servicesByHost = new WeakMap<object, Map<ServiceKind, Map<string | undefined, object>>>()

/** The components of a service that needs the intake of its message type. */
export interface IntakeLookup {
  intake?: PoolIntake
}

export function checkTypeName(name: unknown): void {
  if (name === undefined || (typeof name === 'string' && NAME_PATTERN.test(name))) return
  const value = typeof name === 'string' ? `"${printable(name)}"` : `a value of type ${typeof name}`
  throw new ChainmeshError(
    'BAD_OPTION',
    `the name of a message type must be 1 to 64 letters, digits, ".", "_" and "-", with "/" only between them, not ${value}`
  )
}

/** The `<name>` in a protocol id, such as `tx-relay`, or `tx-relay/votes` for a named type. */
export function getProtocolName(baseName: string, typeName: string | undefined): string {
  return typeName === undefined ? baseName : `${baseName}/${typeName}`
}

/** Returns `service`. Throws `BAD_OPTION` if the host has another of this `kind` and `name`. */
export function registerService<Service extends object>(
  components: object,
  kind: ServiceKind,
  name: string | undefined,
  service: Service
): Service {
  const services = servicesByHost.getOrInsertComputed(components, () => new Map()).getOrInsert(kind, new Map())
  if (services.has(name)) {
    const message = `the host has two ${formatCall(kind, name)} services: give each message type its own name`
    throw new ChainmeshError('BAD_OPTION', message)
  }
  if (name !== undefined && services.size - Number(services.has(undefined)) >= MAX_NAMED_TYPES)
    throw new ChainmeshError('BAD_OPTION', `"${name}" exceeds the limit of ${MAX_NAMED_TYPES} named message types`)
  services.set(name, service)
  return service
}

export function listIntakes(components: object): PoolIntake[] {
  return [...(servicesByHost.get(components)?.get('intake')?.values() ?? [])] as PoolIntake[]
}

/** Call it once all services exist. Throws `BAD_OPTION` if the host has no intake with this `name`. */
export function requireIntake(components: IntakeLookup, kind: ServiceKind, name: string | undefined): PoolIntake {
  const intakes = listIntakes(components)
  // The service `intake` comes first, as it may be a replacement, which is not registered.
  const intake = [readIntake(components), ...intakes].find(candidate => candidate && candidate.name === name)
  if (intake !== undefined) return intake
  const existingCalls = intakes.map(candidate => formatCall('intake', candidate.name)).join(', ')
  throw new ChainmeshError(
    'BAD_OPTION',
    `${formatCall(kind, name)} requires ${formatCall('intake', name)}, but the host has ${existingCalls || 'no intake'}`
  )
}

/** For a service that handles blocks. Throws `BAD_OPTION` unless the service `intake` has a chain. */
export function requireChain(components: { intake: Intake }, serviceName: string): void {
  if (readIntake(components)?.chain === undefined)
    throw new ChainmeshError(
      'BAD_OPTION',
      `${serviceName} requires a chain: list intake({ chain }) as the service "intake"`
    )
}

/** libp2p's components throw for a missing service. */
function readIntake(components: IntakeLookup): PoolIntake | undefined {
  try {
    return components.intake
  } catch {
    return undefined
  }
}

function formatCall(kind: ServiceKind, name: string | undefined): string {
  return name === undefined ? `${kind}()` : `${kind}({ name: '${name}' })`
}
