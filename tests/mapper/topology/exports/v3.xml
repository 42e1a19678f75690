<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<topology version="3.0">
  <object type="Machine" os_index="0" cpuset="0x0000ffff" complete_cpuset="0x0000ffff" allowed_cpuset="0x00007f7f" nodeset="0x0000000f" complete_nodeset="0x0000000f" allowed_nodeset="0x0000000f" gp_index="1" id="obj1">
    <object type="Package" os_index="0" cpuset="0x00000f0f" complete_cpuset="0x00000f0f" nodeset="0x00000003" complete_nodeset="0x00000003" gp_index="18" id="obj18">
      <object type="L3Cache" cpuset="0x00000303" complete_cpuset="0x00000303" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="8" id="obj8" cache_size="16777216" depth="3" cache_linesize="64" cache_associativity="0" cache_type="0">
        <object type="NUMANode" os_index="0" cpuset="0x00000303" complete_cpuset="0x00000303" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="9" id="obj9" local_memory="68719476736"/>
        <object type="Core" os_index="0" cpuset="0x00000101" complete_cpuset="0x00000101" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="4" id="obj4">
          <object type="PU" os_index="0" cpuset="0x00000001" complete_cpuset="0x00000001" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="2" id="obj2"/>
          <object type="PU" os_index="8" cpuset="0x00000100" complete_cpuset="0x00000100" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="3" id="obj3"/>
        </object>
        <object type="Core" os_index="1" cpuset="0x00000202" complete_cpuset="0x00000202" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="7" id="obj7">
          <object type="PU" os_index="1" cpuset="0x00000002" complete_cpuset="0x00000002" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="5" id="obj5"/>
          <object type="PU" os_index="9" cpuset="0x00000200" complete_cpuset="0x00000200" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="6" id="obj6"/>
        </object>
        <object type="Bridge" gp_index="27" id="obj27" bridge_type="0-1" depth="0" bridge_pci="0000:[60-64]">
          <object type="Bridge" gp_index="28" id="obj28" bridge_type="1-1" depth="1" bridge_pci="0000:[61-64]" pci_busid="0000:60:01.0" pci_type="0604 [1000:c030] [0000:0000] 00 00" pci_link_speed="0.000000">
            <object type="Bridge" gp_index="29" id="obj29" bridge_type="1-1" depth="2" bridge_pci="0000:[62-64]" pci_busid="0000:61:00.0" pci_type="0604 [1000:c030] [0000:0000] 00 00" pci_link_speed="0.000000">
              <object type="Bridge" gp_index="30" id="obj30" bridge_type="1-1" depth="3" bridge_pci="0000:[63-63]" pci_busid="0000:62:00.0" pci_type="0604 [1000:c030] [0000:0000] 00 00" pci_link_speed="0.000000">
                <object type="PCIDev" gp_index="31" id="obj31" pci_busid="0000:63:00.0" pci_type="0302 [10de:2330] [0000:0000] 00 00" pci_link_speed="0.000000">
                  <object type="OSDev" gp_index="32" id="obj32" name="cuda2" osdev_type="8"/>
                  <object type="OSDev" gp_index="33" id="obj33" name="nvml1" osdev_type="12">
                    <info name="NVIDIAUUID" value="GPU-00000001"/>
                  </object>
                </object>
              </object>
              <object type="Bridge" gp_index="34" id="obj34" bridge_type="1-1" depth="3" bridge_pci="0000:[64-64]" pci_busid="0000:62:01.0" pci_type="0604 [1000:c030] [0000:0000] 00 00" pci_link_speed="0.000000">
                <object type="PCIDev" gp_index="35" id="obj35" pci_busid="0000:64:00.0" pci_type="0207 [15b3:1021] [0000:0000] 00 00" pci_link_speed="0.000000">
                  <object type="OSDev" gp_index="36" id="obj36" name="mlx5_1" osdev_type="48">
                    <info name="Port1State" value="4"/>
                  </object>
                </object>
              </object>
            </object>
          </object>
        </object>
      </object>
      <object type="L3Cache" cpuset="0x00000c0c" complete_cpuset="0x00000c0c" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="16" id="obj16" cache_size="16777216" depth="3" cache_linesize="64" cache_associativity="0" cache_type="0">
        <object type="NUMANode" os_index="1" cpuset="0x00000c0c" complete_cpuset="0x00000c0c" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="17" id="obj17" local_memory="68719476736"/>
        <object type="Core" os_index="2" cpuset="0x00000404" complete_cpuset="0x00000404" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="12" id="obj12">
          <object type="PU" os_index="2" cpuset="0x00000004" complete_cpuset="0x00000004" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="10" id="obj10"/>
          <object type="PU" os_index="10" cpuset="0x00000400" complete_cpuset="0x00000400" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="11" id="obj11"/>
        </object>
        <object type="Core" os_index="3" cpuset="0x00000808" complete_cpuset="0x00000808" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="15" id="obj15">
          <object type="PU" os_index="3" cpuset="0x00000008" complete_cpuset="0x00000008" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="13" id="obj13"/>
          <object type="PU" os_index="11" cpuset="0x00000800" complete_cpuset="0x00000800" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="14" id="obj14"/>
        </object>
        <object type="Bridge" gp_index="45" id="obj45" bridge_type="0-1" depth="0" bridge_pci="0000:[20-24]">
          <object type="Bridge" gp_index="46" id="obj46" bridge_type="1-1" depth="1" bridge_pci="0000:[21-24]" pci_busid="0000:20:01.0" pci_type="0604 [1000:c030] [0000:0000] 00 00" pci_link_speed="0.000000">
            <object type="Bridge" gp_index="47" id="obj47" bridge_type="1-1" depth="2" bridge_pci="0000:[22-24]" pci_busid="0000:21:00.0" pci_type="0604 [1000:c030] [0000:0000] 00 00" pci_link_speed="0.000000">
              <object type="Bridge" gp_index="48" id="obj48" bridge_type="1-1" depth="3" bridge_pci="0000:[23-23]" pci_busid="0000:22:00.0" pci_type="0604 [1000:c030] [0000:0000] 00 00" pci_link_speed="0.000000">
                <object type="PCIDev" gp_index="49" id="obj49" pci_busid="0000:23:00.0" pci_type="0302 [10de:2330] [0000:0000] 00 00" pci_link_speed="0.000000">
                  <object type="OSDev" gp_index="50" id="obj50" name="cuda3" osdev_type="8"/>
                  <object type="OSDev" gp_index="51" id="obj51" name="nvml0" osdev_type="12">
                    <info name="NVIDIAUUID" value="GPU-00000000"/>
                  </object>
                </object>
              </object>
              <object type="Bridge" gp_index="52" id="obj52" bridge_type="1-1" depth="3" bridge_pci="0000:[24-24]" pci_busid="0000:22:01.0" pci_type="0604 [1000:c030] [0000:0000] 00 00" pci_link_speed="0.000000">
                <object type="PCIDev" gp_index="53" id="obj53" pci_busid="0000:24:00.0" pci_type="0207 [15b3:1021] [0000:0000] 00 00" pci_link_speed="0.000000">
                  <object type="OSDev" gp_index="54" id="obj54" name="mlx5_0" osdev_type="48">
                    <info name="Port1State" value="4"/>
                  </object>
                </object>
              </object>
            </object>
          </object>
        </object>
      </object>
    </object>
    <object type="Package" os_index="1" cpuset="0x0000f0f0" complete_cpuset="0x0000f0f0" nodeset="0x0000000c" complete_nodeset="0x0000000c" gp_index="35" id="obj35">
      <object type="L3Cache" cpuset="0x00003030" complete_cpuset="0x00003030" nodeset="0x00000004" complete_nodeset="0x00000004" gp_index="25" id="obj25" cache_size="16777216" depth="3" cache_linesize="64" cache_associativity="0" cache_type="0">
        <object type="NUMANode" os_index="2" cpuset="0x00003030" complete_cpuset="0x00003030" nodeset="0x00000004" complete_nodeset="0x00000004" gp_index="26" id="obj26" local_memory="68719476736"/>
        <object type="Core" os_index="4" cpuset="0x00001010" complete_cpuset="0x00001010" nodeset="0x00000004" complete_nodeset="0x00000004" gp_index="21" id="obj21">
          <object type="PU" os_index="4" cpuset="0x00000010" complete_cpuset="0x00000010" nodeset="0x00000004" complete_nodeset="0x00000004" gp_index="19" id="obj19"/>
          <object type="PU" os_index="12" cpuset="0x00001000" complete_cpuset="0x00001000" nodeset="0x00000004" complete_nodeset="0x00000004" gp_index="20" id="obj20"/>
        </object>
        <object type="Core" os_index="5" cpuset="0x00002020" complete_cpuset="0x00002020" nodeset="0x00000004" complete_nodeset="0x00000004" gp_index="24" id="obj24">
          <object type="PU" os_index="5" cpuset="0x00000020" complete_cpuset="0x00000020" nodeset="0x00000004" complete_nodeset="0x00000004" gp_index="22" id="obj22"/>
          <object type="PU" os_index="13" cpuset="0x00002000" complete_cpuset="0x00002000" nodeset="0x00000004" complete_nodeset="0x00000004" gp_index="23" id="obj23"/>
        </object>
        <object type="Bridge" gp_index="64" id="obj64" bridge_type="0-1" depth="0" bridge_pci="0000:[e0-e4]">
          <object type="Bridge" gp_index="65" id="obj65" bridge_type="1-1" depth="1" bridge_pci="0000:[e1-e4]" pci_busid="0000:e0:01.0" pci_type="0604 [1000:c030] [0000:0000] 00 00" pci_link_speed="0.000000">
            <object type="Bridge" gp_index="66" id="obj66" bridge_type="1-1" depth="2" bridge_pci="0000:[e2-e4]" pci_busid="0000:e1:00.0" pci_type="0604 [1000:c030] [0000:0000] 00 00" pci_link_speed="0.000000">
              <object type="Bridge" gp_index="67" id="obj67" bridge_type="1-1" depth="3" bridge_pci="0000:[e3-e3]" pci_busid="0000:e2:00.0" pci_type="0604 [1000:c030] [0000:0000] 00 00" pci_link_speed="0.000000">
                <object type="PCIDev" gp_index="68" id="obj68" pci_busid="0000:e3:00.0" pci_type="0302 [10de:2330] [0000:0000] 00 00" pci_link_speed="0.000000">
                  <object type="OSDev" gp_index="69" id="obj69" name="cuda0" osdev_type="8"/>
                  <object type="OSDev" gp_index="70" id="obj70" name="nvml3" osdev_type="12">
                    <info name="NVIDIAUUID" value="GPU-00000003"/>
                  </object>
                </object>
              </object>
              <object type="Bridge" gp_index="71" id="obj71" bridge_type="1-1" depth="3" bridge_pci="0000:[e4-e4]" pci_busid="0000:e2:01.0" pci_type="0604 [1000:c030] [0000:0000] 00 00" pci_link_speed="0.000000">
                <object type="PCIDev" gp_index="72" id="obj72" pci_busid="0000:e4:00.0" pci_type="0207 [15b3:1021] [0000:0000] 00 00" pci_link_speed="0.000000">
                  <object type="OSDev" gp_index="73" id="obj73" name="mlx5_3" osdev_type="48">
                    <info name="Port1State" value="1"/>
                  </object>
                </object>
              </object>
            </object>
          </object>
        </object>
      </object>
      <object type="L3Cache" cpuset="0x0000c0c0" complete_cpuset="0x0000c0c0" nodeset="0x00000008" complete_nodeset="0x00000008" gp_index="33" id="obj33" cache_size="16777216" depth="3" cache_linesize="64" cache_associativity="0" cache_type="0">
        <object type="NUMANode" os_index="3" cpuset="0x0000c0c0" complete_cpuset="0x0000c0c0" nodeset="0x00000008" complete_nodeset="0x00000008" gp_index="34" id="obj34" local_memory="68719476736"/>
        <object type="Core" os_index="6" cpuset="0x00004040" complete_cpuset="0x00004040" nodeset="0x00000008" complete_nodeset="0x00000008" gp_index="29" id="obj29">
          <object type="PU" os_index="6" cpuset="0x00000040" complete_cpuset="0x00000040" nodeset="0x00000008" complete_nodeset="0x00000008" gp_index="27" id="obj27"/>
          <object type="PU" os_index="14" cpuset="0x00004000" complete_cpuset="0x00004000" nodeset="0x00000008" complete_nodeset="0x00000008" gp_index="28" id="obj28"/>
        </object>
        <object type="Core" os_index="7" cpuset="0x00008080" complete_cpuset="0x00008080" nodeset="0x00000008" complete_nodeset="0x00000008" gp_index="32" id="obj32">
          <object type="PU" os_index="7" cpuset="0x00000080" complete_cpuset="0x00000080" nodeset="0x00000008" complete_nodeset="0x00000008" gp_index="30" id="obj30"/>
          <object type="PU" os_index="15" cpuset="0x00008000" complete_cpuset="0x00008000" nodeset="0x00000008" complete_nodeset="0x00000008" gp_index="31" id="obj31"/>
        </object>
        <object type="Bridge" gp_index="82" id="obj82" bridge_type="0-1" depth="0" bridge_pci="0000:[a0-a4]">
          <object type="Bridge" gp_index="83" id="obj83" bridge_type="1-1" depth="1" bridge_pci="0000:[a1-a4]" pci_busid="0000:a0:01.0" pci_type="0604 [1000:c030] [0000:0000] 00 00" pci_link_speed="0.000000">
            <object type="Bridge" gp_index="84" id="obj84" bridge_type="1-1" depth="2" bridge_pci="0000:[a2-a4]" pci_busid="0000:a1:00.0" pci_type="0604 [1000:c030] [0000:0000] 00 00" pci_link_speed="0.000000">
              <object type="Bridge" gp_index="85" id="obj85" bridge_type="1-1" depth="3" bridge_pci="0000:[a3-a3]" pci_busid="0000:a2:00.0" pci_type="0604 [1000:c030] [0000:0000] 00 00" pci_link_speed="0.000000">
                <object type="PCIDev" gp_index="86" id="obj86" pci_busid="0000:a3:00.0" pci_type="0302 [10de:2330] [0000:0000] 00 00" pci_link_speed="0.000000">
                  <object type="OSDev" gp_index="87" id="obj87" name="cuda1" osdev_type="8"/>
                  <object type="OSDev" gp_index="88" id="obj88" name="nvml2" osdev_type="12">
                    <info name="NVIDIAUUID" value="GPU-00000002"/>
                  </object>
                </object>
              </object>
              <object type="Bridge" gp_index="89" id="obj89" bridge_type="1-1" depth="3" bridge_pci="0000:[a4-a4]" pci_busid="0000:a2:01.0" pci_type="0604 [1000:c030] [0000:0000] 00 00" pci_link_speed="0.000000">
                <object type="PCIDev" gp_index="90" id="obj90" pci_busid="0000:a4:00.0" pci_type="0207 [15b3:1021] [0000:0000] 00 00" pci_link_speed="0.000000">
                  <object type="OSDev" gp_index="91" id="obj91" name="mlx5_2" osdev_type="48">
                    <info name="Port1State" value="4"/>
                  </object>
                </object>
              </object>
            </object>
          </object>
        </object>
      </object>
    </object>
  </object>
  <distances2 type="NUMANode" nbobjs="4" kind="5" name="NUMALatency" indexing="os">
    <indexes length="8">0 1 2 3 </indexes>
    <u64values length="30">10 12 32 32 12 10 32 32 32 32 </u64values>
    <u64values length="18">10 12 32 32 12 10 </u64values>
  </distances2>
  <support name="discovery.pu"/>
  <support name="discovery.numa"/>
  <support name="discovery.numa_memory"/>
  <support name="discovery.disallowed_pu"/>
  <support name="discovery.disallowed_numa"/>
  <support name="custom.exported_support"/>
  <info name="Backend" value="Synthetic"/>
  <info name="SyntheticDescription" value="pack:2 l3:2 [numa(memory=64GiB)] core:2 pu:2(indexes=2*8:1*2)"/>
  <info name="hwlocVersion" value="2.9.0"/>
  <info name="ProcessName" value="lstopo-no-graphics"/>
  <info name="PageSizeNr" value="1"/>
  <info name="PageSizes" value="4096"/>
  <pci_locality domain="0x0" bus_min="0x60" bus_max="0x64" cpuset="0x00000303"/>
  <pci_locality domain="0x0" bus_min="0xe0" bus_max="0xe4" cpuset="0x00003030"/>
</topology>
