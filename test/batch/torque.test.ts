import { system } from '../support/systems.ts';
import { contract, outages } from './contract.ts';

contract(system('torque'));
outages(system('torque'));
